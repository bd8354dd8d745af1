// The node table, and the dialog that shows one node.
const FIRST_ROWS = 25;
const MORE_ROWS = 250;

function setUpTable(section) {
  const filter = section.querySelector("#filter");
  const more = section.querySelector("#more");
  const headings = [...section.querySelectorAll("[data-sort]")];
  const measured = headings.some((heading) => heading.dataset.sort === "own");
  // Until a column is chosen, the findings come first, and then the nodes that add the most error.
  let order = (a, b) => !a.finding - !b.finding || (a.finding ? 0 : (b.own ?? -1) - (a.own ?? -1));
  let shown = FIRST_ROWS;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const textOf = (node) => `${node.name} ${node.op} ${node.finding?.kind ?? ""}`.toLowerCase();
    const matching = nodes.filter((node) => words.every((word) => textOf(node).includes(word))).sort(order);
    section.querySelector("tbody").replaceChildren(...matching.slice(0, shown).map((node) => rowOf(node, measured)));
    section.querySelector("#matches").textContent = `${matching.length} of ${nodes.length}`;
    more.hidden = matching.length <= shown;
  }

  for (const heading of headings) {
    heading.addEventListener("click", () => {
      const key = heading.dataset.sort;
      const before = heading.parentElement.getAttribute("aria-sort");
      const descending = before ? before === "ascending" : key === "own" || key === "total";
      for (const other of headings) other.parentElement.removeAttribute("aria-sort");
      heading.parentElement.setAttribute("aria-sort", descending ? "descending" : "ascending");
      const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
      order = (a, b) => (key in b) - (key in a) || (descending ? -1 : 1) * compare(a[key] ?? 0, b[key] ?? 0);
      show();
    });
  }
  filter.addEventListener("input", () => ((shown = FIRST_ROWS), show()));
  more.addEventListener("click", () => ((shown += MORE_ROWS), show()));
  show();
}

function tagOf(node) {
  return node.finding && html("span", { class: `tag ${toneOf(node.finding)}` }, node.finding.kind);
}

function rowOf(node, measured) {
  const error = (key) => html("td", { class: `${key} ${isOff(node[key]) ? "off" : ""}` }, errorText(node[key]));
  return html(
    "tr",
    { class: node.finding ? `marked ${toneOf(node.finding)}` : "", click: () => openNode(node) },
    html("td", { class: "at" }, String(node.at)),
    html("td", { class: "name" }, html("button", {}, node.name), tagOf(node)),
    html("td", { class: "op" }, node.op),
    measured ? ["own", "total"].map(error) : [],
  );
}

function openNode(node) {
  const dialog = document.getElementById("node");
  const link = (other) => html("button", { class: "link", click: () => openNode(other) }, other.name);
  const line = (...parts) => html("p", {}, ...parts);
  const port = (each) =>
    line(
      html("code", {}, each.name),
      html("span", { class: "dim" }, ` ${each.constant ? "const " : ""}${each.form ?? ""}`),
      each.returned && " (an output of the model)",
      "from" in each && [" from ", link(nodes[each.from])],
    );
  const error = (key) => key in node && [html("span", { class: isOff(node[key]) ? "off" : "" }, errorText(node[key]))];
  const facts = [
    ["Own error", error("own")],
    ["Total error", error("total")],
    ["Inside", "within" in node && [link(nodes[node.within])]],
    ["Attributes", node.attributes.map(([name, value]) => line(html("code", {}, `${name}=${value}`)))],
    ["Inputs", node.reads.map(port)],
    ["Outputs", node.writes.map(port)],
    ["Not listed", node.more && [`${node.more} more inputs and outputs`]],
    ["Read by", node.readers.slice(0, 32).map((reader) => line(link(reader)))],
  ].filter(([, parts]) => parts?.length);
  const drawing = html("div", { class: "drawing" });
  const close = html("button", { class: "close", click: () => dialog.close() }, "Close");
  dialog.replaceChildren(
    html(
      "div",
      {},
      close,
      html("h2", {}, node.op, " ", tagOf(node)),
      line(html("code", { class: "label" }, node.name)),
      html("dl", {}, facts.flatMap(([title, parts]) => [html("dt", {}, title), html("dd", {}, parts)])),
      drawing,
    ),
  );
  if (!dialog.open) dialog.showModal();
  close.focus();
  if (node.reads.length || node.writes.length) drawNeighbourhood(drawing, [node], 1);
}
