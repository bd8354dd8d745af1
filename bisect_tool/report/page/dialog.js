// The dialog that shows one node. The address says which, so that a link to it, Back and Forward work.
const dialog = document.getElementById("node");
const nodesByAddress = new Map(nodes.map((node) => [addressOf(node), node]));

function addressOf(node) {
  return `#node=${encodeURIComponent(node.name)}`;
}

function addressedNode() {
  const name = new URLSearchParams(location.hash.slice(1)).get("node");
  return name === null ? undefined : nodesByAddress.get(addressOf({ name }));
}

function openNode(node) {
  if (node !== addressedNode()) history.pushState(null, "", addressOf(node));
  showNode(node);
}

// A click beside the dialog does not close it: that is also where a double click or a text selection ends.
function setUpDialog() {
  const follow = () => (addressedNode() ? showNode(addressedNode()) : dialog.close());
  addEventListener("popstate", follow);
  dialog.addEventListener("close", () => {
    if (!dialog.open && addressedNode()) history.pushState(null, "", location.href.split("#")[0]);
  });
  follow();
}

function showNode(node) {
  // The second click of a double click lands on whatever has just appeared under the pointer.
  const single = (action) => (event) => event.detail < 2 && action();
  const link = (other) => html("button", { class: "link", click: single(() => openNode(other)) }, other.name);
  const line = (...parts) => html("p", {}, ...parts);
  const port = (each) =>
    line(
      html("code", {}, each.name),
      html("span", { class: "dim" }, ` ${each.constant ? "const " : ""}${each.form ?? ""}`),
      each.returned && " (an output of the model)",
      "from" in each && [" from ", link(nodes[each.from])],
    );
  const facts = [
    ["Source", node.source && [line(node.source.place), node.source.code && html("pre", { class: "dim" }, node.source.code)]],
    ["Own error", [errorElement(node, "own"), html("span", { class: "dim" }, errorMeaning(node.own))]],
    ["Total error", [errorElement(node, "total"), html("span", { class: "dim" }, errorMeaning(node.total))]],
    ["Inside", "within" in node && [link(nodes[node.within])]],
    ["Attributes", node.attributes.map(([name, value]) => line(html("code", {}, `${name}=${value}`)))],
    ["Inputs", node.reads.map(port)],
    ["Outputs", node.writes.map(port)],
    ["Not listed", node.more && [`${node.more} more inputs and outputs`]],
    ["Read by", node.readers.slice(0, 32).map((reader) => line(link(reader)))],
  ].filter(([, parts]) => parts?.length);
  const drawing = html("div", { class: "drawing" });
  const heading = html("h2", { tabindex: -1 }, node.op, " ", tagOf(node));
  dialog.replaceChildren(
    html(
      "div",
      {},
      html("button", { class: "close", click: single(() => dialog.close()) }, "Close"),
      heading,
      line(html("code", { class: "label" }, node.name)),
      html("dl", {}, facts.flatMap(([title, parts]) => [html("dt", {}, title), html("dd", {}, parts)])),
      drawing,
    ),
  );
  if (!dialog.open) dialog.showModal();
  heading.focus(); // Not the Close button, which the key that opened the dialog would press if it were held.
  if (node.reads.length || node.writes.length) drawNeighbourhood(drawing, [node], 1);
}

function errorMeaning(error) {
  if (error === undefined) return ": it may be right or wrong";
  if (error >= UNBOUNDED) return ": another shape, or a NaN or Inf out of place";
  return ` times the size of its output's values, ${isOff(error) ? "over" : "within"} the tolerance of ${data.tolerance}`;
}
