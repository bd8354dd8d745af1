function drawFindings() {
  for (const holder of document.querySelectorAll("[data-finding]")) {
    const finding = data.findings[holder.dataset.finding];
    // The nodes of a drift are scattered over the graph, and the first matters most.
    const marked = finding.rows.slice(0, finding.kind === "drift" ? 1 : undefined).map((row) => nodes[row]);
    if (marked.length) drawNeighbourhood(holder, marked, 2);
  }
}

if (document.getElementById("nodes")) setUpTable(document.getElementById("nodes"));
if (document.getElementById("chart")) drawChart(document.getElementById("chart"));
drawFindings();
addEventListener("resize", drawFindings);
document.getElementById("node").addEventListener("click", (event) => {
  if (event.target === event.currentTarget) event.target.close();
});
