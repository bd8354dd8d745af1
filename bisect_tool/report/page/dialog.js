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

// Each node that is opened adds an entry to the history, which knows how many lie between it and the plain page.
const depth = () => history.state?.depth ?? 0;
let opener = null;
let afterRewinding = null;

function openNode(node, from) {
  if (afterRewinding) return void (afterRewinding = () => openNode(node, from));
  if (!dialog.open) opener = from;
  if (node !== addressedNode()) history.pushState({ depth: depth() + 1 }, "", addressOf(node));
  showNode(node);
}

// Closing takes those entries back, so that Back then leaves the page and does not open the dialog again.
function leaveNode() {
  if (addressedNode() && depth()) {
    afterRewinding = () => {};
    return history.go(-depth());
  }
  if (addressedNode()) history.replaceState(null, "", location.href.split("#")[0]);
  (opener?.isConnected ? opener : document.querySelector("h1")).focus({ preventScroll: true });
}

// A click beside the dialog does not close it: that is also where a double click or a text selection ends.
function setUpDialog() {
  const follow = () => (addressedNode() ? showNode(addressedNode()) : dialog.close());
  addEventListener("popstate", () => {
    const pending = afterRewinding;
    afterRewinding = null;
    if (pending) leaveNode(), pending();
    else follow();
  });
  dialog.addEventListener("close", () => dialog.open || leaveNode());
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
  // A finding says more of its node than that the survey could not read it.
  const { finding } = node;
  const error = (key) => (key in node || !finding) && [errorElement(node, key), html("span", { class: "dim" }, errorMeaning(node[key]))];
  const facts = [
    ["Finding", finding && [line(finding.summary), finding.alone && finding.rows.includes(nodes.indexOf(node)) && line(`On right inputs, ${finding.alone}.`)]],
    ["Source", node.source && [line(node.source.place), node.source.code && html("pre", { class: "dim" }, node.source.code)]],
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
