const FIRST_SITES = 4;
let drawnAt = null;

function drawFindings() {
  if (drawnAt === innerWidth) return; // A phone resizes the page whenever its address bar slides away.
  drawnAt = innerWidth;
  for (const holder of document.querySelectorAll("[data-finding]")) {
    const finding = data.findings[holder.dataset.finding];
    // The nodes of a drift are scattered over the graph, and the first matters most.
    const marked = finding.rows.slice(0, finding.kind === "drift" ? 1 : undefined).map((row) => nodes[row]);
    if (marked.length) drawNeighbourhood(holder, marked, 2);
  }
}

function linksTo(rows) {
  const link = (node) => html("button", { class: "link", click: (event) => openNode(node, event.currentTarget) }, node.name);
  return rows.flatMap((row) => [link(nodes[row]), " "]);
}

for (const holder of document.querySelectorAll("[data-nodes-of]")) {
  holder.append(...linksTo(data.findings[holder.dataset.nodesOf].rows.slice(0, MOST_MARKED)));
}
for (const holder of document.querySelectorAll("[data-sites-of]")) {
  const { others } = data.findings[holder.dataset.sitesOf];
  const rest = others.slice(FIRST_SITES);
  if (others.length) holder.append("Also at ", ...linksTo(others.slice(0, FIRST_SITES)));
  if (rest.length) holder.append(html("details", {}, html("summary", {}, `${rest.length} more`), linksTo(rest)));
}
if (document.getElementById("nodes")) setUpTable(document.getElementById("nodes"));
if (document.getElementById("chart")) drawChart(document.getElementById("chart"));
drawFindings();
addEventListener("resize", drawFindings);
setUpDialog();
