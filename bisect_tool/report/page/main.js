function drawFindings() {
  for (const holder of document.querySelectorAll("[data-finding]")) {
    const finding = data.findings[holder.dataset.finding];
    // The nodes of a drift are scattered over the graph, and the first matters most.
    const marked = finding.rows.slice(0, finding.kind === "drift" ? 1 : undefined).map((row) => nodes[row]);
    if (marked.length) drawNeighbourhood(holder, marked, 2);
  }
}

for (const holder of document.querySelectorAll("[data-nodes-of]")) {
  const named = data.findings[holder.dataset.nodesOf].rows.slice(0, MOST_MARKED).map((row) => nodes[row]);
  holder.append(...named.flatMap((node) => [html("button", { class: "link", click: () => openNode(node) }, node.name), " "]));
}
if (document.getElementById("nodes")) setUpTable(document.getElementById("nodes"));
if (document.getElementById("chart")) drawChart(document.getElementById("chart"));
drawFindings();
addEventListener("resize", drawFindings);
setUpDialog();
