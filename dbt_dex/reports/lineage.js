// The report's graph as linked objects, each marked with what happens to it.

report.findings.forEach((finding, rank) => (finding.rank = rank));
const findingsOn = grouped(report.findings, (finding) => finding.node);
const rowsOf = new Map(report.rows.map((rows) => [rows.node, rows]));
const classOf = new Map(report.models.map((model) => [model.node, model]));
const nodes = new Map(report.graph.map((box) => [box.id, toNode(box)]));
/** A test is shown on what it tests. */
const testedBy = new Map([...nodes.values()].flatMap((node) => node.tests.map((test) => [test, node])));

function toNode(box) {
  const node = { ...box, children: [], traced: "columns" in box, rows: rowsOf.get(box.id) };
  node.metric = box.kind === "metric" && report.metrics.find((metric) => metric.name === box.name);
  node.findings = [box.id, ...box.tests].flatMap((id) => findingsOn.get(id) ?? []).sort((a, b) => a.rank - b.rank);
  node.columns = (box.columns ?? []).map((column) => ({ ...column, node, sources: [], feeds: [], decides: [] }));
  const folded = new Map(node.columns.map((column) => [column.name.toLowerCase(), column]));
  const exact = new Map(node.columns.map((column) => [column.name, column]));
  node.column = (name) => exact.get(name) ?? folded.get(name?.toLowerCase());
  return node;
}

function link(node) {
  node.parents = node.parents.map((id) => nodes.get(id));
  for (const parent of node.parents) parent.children.push(node);
  for (const column of node.columns) {
    for (const [id, name, how] of column.from) {
      const source = nodes.get(id)?.column(name);
      if (!source || column.sources.some((known) => known.column === source)) continue;
      column.sources.push({ column: source, how });
      source.feeds.push({ column, how });
    }
  }
  // A metric's value comes from a model's column, past the semantic model that is its parent.
  const origins = node.columns.flatMap((column) => column.sources.map((source) => source.column.node));
  node.inputs = [...new Set([...node.parents, ...origins])].filter((input) => input !== node);
  for (const source of new Set((node.filters ?? []).map(([id, name]) => nodes.get(id)?.column(name)))) {
    source?.decides.push(node);
  }
}

/** Later marks are graver, and replace earlier ones. */
function markColumns(node) {
  const mark = (column, tone, note) => column && Object.assign(column, { tone, note });
  const reshaped = node.state === "new" ? {} : (report.reshaped[node.id] ?? {});
  if (node.rows?.rows_after == null) {
    for (const name of report.impact.columns?.[node.id] ?? []) mark(node.column(name), "warn", "may change");
  }
  for (const { name } of reshaped.retyped ?? []) mark(node.column(name), "warn", "new type");
  for (const [name, count] of node.rows?.columns ?? [])
    mark(node.column(name), "warn", `${percent(count / node.rows.rows_after)} differ`);
  for (const { name } of reshaped.added ?? []) mark(node.column(name), "pass", "added");
  if (node.metric) mark(node.columns[0], "warn", node.metric.new ? "new" : "changes");
  for (const finding of node.findings.toReversed()) {
    if (finding.severity !== "info")
      mark(node.column(finding.column), SEVERITY_TONES[finding.severity], finding.severity);
  }
  for (const column of node.columns) {
    if (column.gone) mark(column, "fail", "removed");
    else if (column.sources.some((source) => source.column.gone)) mark(column, "fail", "breaks");
  }
}

function markNode(node, broken) {
  const has = (severity) => node.findings.some((finding) => finding.severity === severity);
  const [tone, note] = [
    [node.state === "removed", "fail", "removed"],
    [classOf.get(node.id)?.class === "breaking", "fail", "breaking"],
    [has("error") || broken.has(node.id) || broken.has(node.name), "fail", "error"],
    [node.rows?.moved || node.metric, "warn", "data"],
    [has("warning"), "warn", "warning"],
    [node.edited, "edit", ""],
    [true, "", ""],
  ]
    .find(([applies]) => applies)
    .slice(1);
  Object.assign(node, { tone, note });
}

function reach(start, step) {
  const reached = new Set([start]);
  for (const item of reached) for (const next of step(item)) reached.add(next);
  return reached;
}

/** All that a node or a column comes from, and all that comes from it. */
function pathThrough({ node, column }) {
  if (!column) {
    const related = [...reach(node, (each) => each.parents), ...reach(node, (each) => each.children)];
    return { nodes: new Set(related), columns: null, deciding: new Set() };
  }
  const along = (side) => reach(column, (each) => each[side].map((step) => step.column));
  const below = along("feeds");
  const columns = new Set([...along("sources"), ...below]);
  const holders = [...columns].map((each) => each.node);
  return { nodes: new Set([...holders, ...[...below].flatMap((each) => each.decides)]), columns, deciding: below };
}

{
  const failed = report.results.filter((result) => result.failed).map((result) => result.node);
  const broken = new Set([...failed, ...report.findings.flatMap((finding) => finding.breaks ?? [])]);
  nodes.forEach(link);
  for (const node of nodes.values()) {
    node.edited = node.state === "changed" || node.state === "new";
    markColumns(node);
    markNode(node, broken);
  }
}
