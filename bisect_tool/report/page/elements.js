// The page's data, and the only two functions that make elements. They take text, and never markup.
const data = JSON.parse(document.getElementById("data").textContent);
const nodes = data.nodes;
const UNBOUNDED = 1e9;

for (const node of nodes) Object.assign(node, { readers: [], source: data.sources[node.source] });
for (const node of nodes) {
  const producers = new Set(node.reads.filter((port) => "from" in port).map((port) => nodes[port.from]));
  for (const producer of producers) producer.readers.push(node);
}
for (const finding of data.findings) {
  for (const row of [...finding.rows, ...finding.sites]) nodes[row].finding ??= finding;
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function errorText(error) {
  if (error === undefined) return "not measured";
  if (error >= UNBOUNDED) return "\u221e";
  return error === 0 ? "0" : error >= 1e-3 && error < 1e4 ? String(Number(error.toPrecision(2))) : error.toExponential(1);
}

function errorElement(node, key) {
  if (node.finding && !(key in node)) return html("span", { class: "unmeasured" }, "see finding");
  return html("span", { class: !(key in node) ? "unmeasured" : isOff(node[key]) ? "off" : "" }, errorText(node[key]));
}

function tagOf(node) {
  return node.finding && html("span", { class: `tag ${toneOf(node.finding)}` }, node.finding.kind);
}

const isMeasured = (node) => "own" in node || "total" in node;
const isOff = (error) => error > data.tolerance;
const toneOf = (finding) => (!finding ? "" : finding.fault ? "fault" : "innocent");
const shortened = (text, most) => (text.length > most ? "\u2026" + text.slice(1 - most) : text);
