// The table of nodes: filtered, sorted, and folded by module.
const FIRST_ROWS = 25;
const MORE_ROWS = 250;

function setUpTable(section) {
  const filter = section.querySelector("#filter");
  const more = section.querySelector("#more");
  const fold = section.querySelector("#fold");
  const headings = [...section.querySelectorAll("[data-sort]")];
  const measured = headings.some((heading) => heading.dataset.sort === "own");
  const opened = new Set(data.findings.flatMap((finding) => finding.rows.flatMap((row) => modulePath(nodes[row]))));
  // Until a column is chosen, the findings come first, and then the nodes that add the most error.
  const worstFirst = (a, b) => !a.finding - !b.finding || (a.finding ? 0 : (b.own ?? -1) - (a.own ?? -1));
  let order = null;
  let shown = FIRST_ROWS;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matching = nodes.filter((node) => words.every((word) => searchedText(node).includes(word)));
    if (order || !fold?.checked) matching.sort(order ?? worstFirst);
    const isOpen = (path) => words.length > 0 || opened.has(path);
    const rows = fold?.checked ? foldedRows(matching, isOpen, 0) : matching.map((node) => ({ node, depth: 0 }));
    const listed = rows.slice(0, fold?.checked ? shown + MORE_ROWS : shown);
    const rowOf = (row) => (row.node ? nodeRow(row, measured, words) : moduleRow(row, measured, () => toggle(row.path)));
    section.querySelector("tbody").replaceChildren(...listed.map(rowOf));
    section.querySelector("#matches").textContent = words.length ? `${matching.length.toLocaleString("en")} found` : "";
    more.hidden = listed.length === rows.length;
  }

  function toggle(path) {
    if (!opened.delete(path)) opened.add(path);
    show();
    [...section.querySelectorAll("[aria-expanded]")].find((button) => button.title === path)?.focus();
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
  fold?.addEventListener("change", show);
  more.addEventListener("click", () => ((shown += MORE_ROWS), show()));
  show();
}

const shownText = (node) => [node.name, node.op, node.finding?.kind].join(" ").toLowerCase();
const furtherTexts = (node) => [node.source?.place ?? "", ...[...node.reads, ...node.writes].map((port) => port.name)];

function searchedText(node) {
  return (node.searched ??= [shownText(node), ...furtherTexts(node)].join(" ").toLowerCase());
}

// The tensors or the source by which the filter found a node, where its row would not show why.
function reasonsFor(node, words) {
  const unseen = words.filter((word) => !shownText(node).includes(word));
  return [...new Set(unseen.map((word) => furtherTexts(node).find((text) => text.toLowerCase().includes(word))))];
}

// The modules around a node, the outermost first: a, a.0, a.0.b.
function modulePath(node) {
  const parts = node.source?.module ? node.source.module.split(".") : [];
  return (node.path ??= parts.map((_, depth) => parts.slice(0, depth + 1).join(".")));
}

// Each module stands where the first of its nodes does.
function foldedRows(members, isOpen, depth) {
  const groups = new Map();
  for (const node of members) {
    const key = modulePath(node)[depth] ?? node;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(node);
  }
  return [...groups].flatMap(([path, inside]) => {
    if (typeof path !== "string") return [{ node: path, depth }];
    const open = isOpen(path);
    return [{ path, inside, open, depth }, ...(open ? foldedRows(inside, isOpen, depth + 1) : [])];
  });
}

function nodeRow({ node, depth }, measured, words) {
  const name = html("button", {}, node.name);
  const row = tableRow(node, depth, name, node.op, measured, () => openNode(node, name));
  name.parentElement.append(...reasonsFor(node, words).map((text) => html("p", { class: "dim" }, text)));
  return row;
}

function moduleRow({ path, inside, open, depth }, measured, toggle) {
  const summary = { at: inside[0].at, finding: inside.find((node) => node.finding)?.finding };
  for (const key of ["own", "total"]) {
    const errors = inside.filter((node) => key in node).map((node) => node[key]);
    if (errors.length) summary[key] = Math.max(...errors);
  }
  const name = html("button", { "aria-expanded": open, title: path }, path.split(".").at(-1));
  return tableRow(summary, depth, name, `${inside.length} node${inside.length === 1 ? "" : "s"}`, measured, toggle);
}

function tableRow(item, depth, name, operator, measured, click) {
  return html(
    "tr",
    { class: item.finding ? `marked ${toneOf(item.finding)}` : "", click },
    html("td", { class: "at" }, String(item.at)),
    html("td", { class: "name", style: `--depth: ${Math.min(depth, 8)}` }, name, tagOf(item)),
    html("td", { class: "op" }, operator),
    measured ? ["own", "total"].map((key) => html("td", { class: key }, errorElement(item, key))) : [],
  );
}
