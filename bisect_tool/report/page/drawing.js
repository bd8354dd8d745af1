// Some nodes among their neighbours. dagre places the boxes.
const MOST_MARKED = 12;
const MOST_NEIGHBOURS = 4;
const LETTER_WIDTH = 6.8;
const SMALLEST_SCALE = 0.8;
const MARGIN = 4;
const MOST_ZOOM = 5;

function drawNeighbourhood(holder, marked, reach) {
  marked = marked.slice(0, MOST_MARKED);
  // The widest view that can still be read: across with more context, across with less, or else downwards.
  for (const [direction, steps] of [["LR", reach], ["LR", 1], ["TB", 1]]) {
    const layout = laidOut(marked, neighbourhood(marked, steps), direction);
    if (direction === "TB" || layout.graph().width * SMALLEST_SCALE <= holder.clientWidth) {
      holder.replaceChildren(picture(layout));
      zoomByPinch(holder, holder.firstChild);
      return fitToContents(holder.firstChild);
    }
  }
}

function zoomByPinch(holder, drawing) {
  onPinch(drawing, (start) => {
    const { width, left } = drawing.getBoundingClientRect();
    const least = Math.min(drawing.width.baseVal.value, holder.clientWidth);
    const inView = start + left - holder.getBoundingClientRect().left;
    return (spread) => {
      const wanted = clamped(width * spread, least, least * MOST_ZOOM);
      Object.assign(drawing.style, { maxWidth: "none", width: `${wanted}px` });
      holder.scrollLeft = (start * wanted) / width - inView;
    };
  });
}

// dagre's own size leaves out bends, arrowheads and text that is wider than was guessed.
function fitToContents(drawing) {
  const { x, y, width, height } = drawing.getBBox();
  const size = { width: width + 2 * MARGIN, height: height + 2 * MARGIN };
  fill(drawing, { ...size, viewBox: `${x - MARGIN} ${y - MARGIN} ${size.width} ${size.height}` }, []);
}

function neighbourhood(marked, steps) {
  const shown = new Set(marked);
  const feeding = (node) => node.reads.filter((port) => "from" in port && !port.constant).map((port) => nodes[port.from]);
  for (const next of [feeding, (node) => node.readers]) {
    let ring = marked;
    for (let step = 0; step < steps; step++) {
      ring = [...new Set(ring.flatMap(next))].filter((node) => !shown.has(node)).slice(0, MOST_NEIGHBOURS);
      for (const node of ring) shown.add(node);
    }
  }
  return shown;
}

function laidOut(marked, shown, direction) {
  const layout = new dagre.graphlib.Graph({ multigraph: true });
  layout.setGraph({ rankdir: direction, nodesep: 14, ranksep: direction === "LR" ? 22 : 18 });
  const idOf = (node) => `node ${nodes.indexOf(node)}`;
  const box = (id, lines, more) => {
    const width = Math.max(...lines.map((line, at) => line.length * LETTER_WIDTH * (at ? 1 : 1.3)), 50) + 16;
    layout.setNode(id, { width, height: lines.length * 17 + 12, lines, ...more });
    return id;
  };
  const arrow = (from, to, port, state) => {
    const shape = shortened(port.form?.match(/\[.*/)?.[0] ?? "", 22);
    const label = { shape, state, width: shape.length * 6, height: shape ? 14 : 0, labelpos: "r", labeloffset: 4 };
    layout.setEdge(from, to, label, port.name);
  };
  for (const node of shown) {
    const errors = ["own", "total"].filter((key) => key in node).map((key) => `${key} ${errorText(node[key])}`);
    const readings = isMeasured(node) || node.finding ? errors : [errorText(undefined)];
    box(idOf(node), [shortened(node.op, 22), shortened(node.name, 22), ...readings], { node, marked: marked.includes(node) });
  }
  for (const node of shown) {
    for (const port of node.reads.filter((each) => !each.constant)) {
      const source = nodes[port.from];
      if (shown.has(source)) arrow(idOf(source), idOf(node), port, stateOf(source, port));
      else if (marked.includes(node)) arrow(box(`in ${port.name}`, ["from", shortened(port.name || "input", 22)]), idOf(node), port);
    }
    const hidden = marked.includes(node) ? node.readers.filter((reader) => !shown.has(reader)).length : 0;
    if (hidden) arrow(idOf(node), box(`more ${idOf(node)}`, ["to", `${hidden} more`]), {}, stateOf(node, node.writes[0] ?? {}));
    for (const port of node.writes) {
      const dangling = marked.includes(node) && !node.readers.length;
      if (port.returned || dangling) {
        const lines = [port.returned ? "output" : "to", shortened(port.name || "output", 22)];
        arrow(idOf(node), box(`out ${port.name}`, lines), port, stateOf(node, port));
      }
    }
  }
  dagre.layout(layout);
  return layout;
}

function stateOf(maker, port) {
  if (isOff(maker.total) || maker.finding?.wrong.includes(port.name)) return "off";
  return "total" in maker ? "" : "unmeasured";
}

function picture(layout) {
  const edges = layout.edges().map((key) => edgeOf(layout.edge(key)));
  const boxes = layout.nodes().map((id) => boxOf(layout.node(id)));
  return svg("svg", {}, edges, boxes);
}

function edgeOf({ points, shape, state, x, y }) {
  const [before, tip] = points.slice(-2);
  const angle = (Math.atan2(tip.y - before.y, tip.x - before.x) * 180) / Math.PI;
  return svg(
    "g",
    { class: state ?? "" },
    svg("polyline", { class: "edge", points: points.map((point) => `${point.x},${point.y}`).join(" ") }),
    svg("path", { class: "head", d: "M1 0l-9 4.5v-9z", transform: `translate(${tip.x} ${tip.y}) rotate(${angle})` }),
    shape && svg("text", { x, y: y + 4, "font-size": 11 }, shape),
  );
}

function boxOf({ x, y, width, height, lines, node, marked }) {
  const click = (event) => event.detail < 2 && openNode(node, event.currentTarget);
  const keydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), openNode(node, event.currentTarget));
  const behaviour = node ? { role: "button", tabindex: 0, click, keydown } : {};
  const state = marked ? `marked ${toneOf(node.finding)}` : node && !isMeasured(node) ? "unmeasured" : "";
  const classOf = (line, at) => (!at ? "title" : at > 1 && isOff(node[line.split(" ")[0]]) ? "off" : "");
  return svg(
    "g",
    { class: node ? `node ${state}` : "port", transform: `translate(${x} ${y})`, ...behaviour },
    node && svg("title", {}, node.name),
    svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: node ? 7 : 18 }),
    lines.map((line, at) => svg("text", { y: 19 + at * 17 - height / 2, class: classOf(line, at) }, line)),
  );
}
