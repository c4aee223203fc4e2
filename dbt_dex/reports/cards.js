// How a node looks: its card in the graph, and the panel that describes what is selected.

const CLASS_TONES = { breaking: "fail", unknown: "info", data: "warn", safe: "pass" };
const STATES = { changed: "changed", new: "new", removed: "removed" };
/** What each element of a card stands for. */
const meanings = new WeakMap();

const kindOf = (node) => spaced(node.materialized ?? node.kind);
const classTag = (model) => el(`span.tag.${CLASS_TONES[model.class]}`, report.classes[model.class]);

function rowNote({ rows, metric }) {
  if (metric?.before && [metric.before, metric.after].every((value) => typeof value === "number")) {
    return (metric.after < metric.before ? "−" : "+") + percent((metric.after - metric.before) / metric.before);
  }
  if (!rows || rows.rows_after == null) return "";
  const delta = rows.rows_after - rows.rows_before;
  if (delta) return `${signed(delta)} ${Math.abs(delta) === 1 ? "row" : "rows"}`;
  return rows.moved ? "values change" : "same rows";
}

function card(node, selected, path) {
  const meaning = (element, value) => (meanings.set(element, { node, ...value }), element);
  const note = node.tone === "fail" || node.note === "warning" ? node.note : rowNote(node);
  const head = el(
    ".head",
    { title: node.name },
    el(".name", el("b", node.name), node.edited && el("span.tag.edit", STATES[node.state])),
    el(".kind", el("span", kindOf(node)), el("span.note", note)),
  );
  const rows = node.shown.map((column) => {
    const marks = [
      column.tone,
      column.gone && "gone",
      path?.columns?.has(column) && "lit",
      column === selected?.column && "chosen",
    ];
    const type = column.type?.toLowerCase().replace(/\(.*/, "").replace("character varying", "varchar");
    const row = el(
      ["", "column", ...marks.filter(Boolean)].join("."),
      { title: [column.name, column.type, column.note].filter(Boolean).join(" · ") },
      el("span", node.kind === "metric" ? "value" : column.name),
      el("span.note", column.note ?? type),
    );
    return meaning(row, { column });
  });
  const hidden = node.columns.length - node.shown.length;
  const label = hidden ? `${node.shown.length ? "+ " : ""}${counted(hidden, "column")}` : "Show fewer";
  const marks = [node.tone, node.state, path && !path.nodes.has(node) && "faded", node === selected?.node && "chosen"];
  const style = { left: `${node.x}px`, top: `${node.y}px`, width: `${CARD.width}px`, height: `${node.height}px` };
  const spec = ["", "card", ...marks.filter(Boolean)].join(".");
  return el(spec, { style }, meaning(head), rows, node.foldable && meaning(el(".fold", label), { fold: true }));
}

function details({ node, column }, select) {
  const jump = (target, how) => {
    const name = target.column ? [el("span.soft", `${target.node.name}.`), target.column.name] : target.node.name;
    return el("li", el("button.link", { onclick: () => select(target) }, name), el("span.soft", how));
  };
  const steps = (links) => links.map(({ column: other, how }) => [{ node: other.node, column: other }, how]);
  const whole = (others, how) => others.map((other) => [{ node: other }, how ?? kindOf(other)]);
  const list = (title, items, otherwise) =>
    el(
      ".side",
      el("h4", title),
      items.length ? paged(el("ul"), items, (item) => jump(...item), 5) : el("p.soft", otherwise),
    );

  const untraced = node.children.filter((child) => !child.traced || child.untraced).length;
  const doubt = untraced ? `The columns of ${counted(untraced, "reader")} were not traced.` : "";
  const sides = column
    ? [
        list(
          "Made from",
          steps(column.sources),
          column.from.length ? "Columns outside this graph." : "No other column.",
        ),
        list(
          "Feeds",
          [...steps(column.feeds), ...whole(column.decides, "decides its rows")],
          doubt ? "" : "Nothing in this graph.",
        ),
      ]
    : [
        list("Reads", whole(node.parents), "Nothing in this graph."),
        list("Read by", whole(node.children), "Nothing in this graph."),
      ];
  if (column && doubt) sides[1].append(el("p.soft", doubt));
  if (column?.unknown) sides[0].append(el("p.soft", "It may have other origins, which could not be traced."));

  const judged = !column && classOf.get(node.id);
  const found = node.findings.filter((finding) => !column || node.column(finding.column) === column);
  const about = el(
    ".about",
    el(
      "h3",
      column ? [el("span.soft", `${node.name}.`), column.name] : node.name,
      judged && classTag(judged),
      column?.note && el(`span.tag.${column.tone}`, column.note),
    ),
    el(
      "p.soft",
      [column ? column.type : kindOf(node), node.path && report.folder + node.path].filter(Boolean).join(" · "),
    ),
    !column && node.description && el("p.description", node.description),
    !node.traced && node.state !== "removed" && el("p.soft", "Its columns were left out, since the graph is large."),
    node.untraced && el("p.soft", `Its columns could not be traced: ${node.untraced}`),
    paged(
      el("ul.said"),
      found,
      (f) => el("li", badge(SEVERITY_TONES[f.severity], f.severity), el("span", prose(f.message))),
      3,
    ),
  );
  return [about, ...sides];
}
