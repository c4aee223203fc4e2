// The sections under the verdict. Each is `[id, title, count, content]`, or nothing when it has nothing to say.

const graph = nodes.size ? new Graph() : null;

/** A name that selects its node or column in the graph, if it is there. */
function nodeLink(id, label, columnName) {
  const node = nodes.get(id) ?? testedBy.get(id);
  if (!node) return el("span", label);
  const onclick = () => {
    graph.element.scrollIntoView({ block: "center" });
    graph.select({ node, column: node.column(columnName) }, { jump: true });
    graph.stage.element.focus({ preventScroll: true });
  };
  return el("button.link", { onclick, title: "Show in the graph" }, label);
}

function findingItem(finding) {
  const node =
    (nodes.has(finding.node) || testedBy.has(finding.node)) &&
    nodeLink(finding.node, "Show in the graph", finding.column);
  return el(
    "li.finding",
    badge(SEVERITY_TONES[finding.severity], finding.severity),
    el(
      "div",
      el("p", prose(finding.message)),
      finding.fix && el("p.soft", prose(finding.fix)),
      el("p.meta", finding.place && el("span.path", finding.place), el("span.path", finding.code), node),
    ),
  );
}

function findingsSection() {
  const { findings } = report;
  const list = el("div");
  const input = el("input", {
    type: "text",
    placeholder: "Filter",
    "aria-label": "Filter the findings",
    oninput: () => show(),
  });
  const kinds = [
    ["", "All"],
    ["error", "Errors"],
    ["warning", "Warnings"],
    ["info", "Notes"],
  ];
  const of = (severity) => findings.filter((finding) => !severity || finding.severity === severity);
  let chosen = "";
  const tabs = kinds
    .filter(([severity]) => of(severity).length)
    .map(([value, label]) =>
      el(
        "button.chip",
        { value, onclick: () => ((chosen = value), show()) },
        label,
        el("span.soft", number(of(value).length)),
      ),
    );

  function show() {
    const wanted = input.value.trim().toLowerCase();
    const kept = of(chosen).filter((f) => [f.message, f.place, f.code].join("\n").toLowerCase().includes(wanted));
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.value === chosen);
    fill(list, kept.length ? paged(el("ul.list"), kept, findingItem, 8) : el("p.empty", "Nothing matches."));
  }

  show();
  const toolbar = findings.length > 6 && el(".toolbar", el(".buttons", tabs), el(".search", icon("search"), input));
  return findings.length > 0 && ["findings", "Findings", findings.length, el(".box", toolbar, list)];
}

function tableSection(id, title, items, cells) {
  const row = (item) =>
    el(
      "li.row",
      cells(item).map((cell) => el("div", cell)),
    );
  return items.length > 0 && [id, title, items.length, el(".box", paged(el(`ul.list.${id}`), items, row, 8))];
}

function dataSection() {
  const quiet = report.rows.filter((rows) => !rows.moved && rows.rows_after != null);
  const makers = [
    ...report.rows.filter((rows) => rows.moved || rows.rows_after == null).map((rows) => () => rowChart(rows)),
    ...report.metrics.map((metric) => () => metricChart(metric)),
  ];
  const some = (names) =>
    names.slice(0, 8).join(", ") + (names.length > 8 ? ` and ${number(names.length - 8)} more` : "");
  const same = quiet.every((rows) => rows.key) ? "The same rows and values" : "The same number of rows";
  const notes = report.unmeasured.map(([reason, names]) => `Not compared, because ${reason}: ${some(names)}.`);
  if (quiet.length) notes.push(`${same}: ${some(quiet.map((rows) => rows.name))}.`);
  const content = [
    paged(el(".charts"), makers, (make) => make(), 6, 30),
    notes.map((note) => el("p.soft.quiet", prose(note))),
  ];
  return makers.length + notes.length > 0 && ["data", "Rows and values", makers.length || null, content];
}

function sections() {
  const status = (tone, word) => el(`span.tag.${tone ?? ""}`, spaced(word));
  const ran = { success: "pass", pass: "pass", warn: "warn" };
  const held = { satisfied: "pass", contradicted: "fail", unchecked: "warn" };
  const reasons = (model) => model.reasons.map((reason) => el("p", prose(reason)));
  const openAtFirst = new Set(report.diffs.slice(0, 4));
  return [
    graph && ["lineage", "Lineage", null, graph.element],
    tableSection("models", "Changed models", report.models, (m) => [classTag(m), nodeLink(m.node, m.name), reasons(m)]),
    report.verdict.tone === "fail" && findingsSection(),
    report.deploy.length > 0 && [
      "deploy",
      "To deploy",
      report.deploy.length,
      el(
        "ol.stack",
        report.deploy.map((step) => el("li", el("p", prose(step.why)), el("pre.box", { tabindex: 0 }, step.command))),
      ),
    ],
    dataSection(),
    report.verdict.tone !== "fail" && findingsSection(),
    report.output && ["output", "Output", null, el("pre.box", { tabindex: 0 }, report.output)],
    report.diffs.length > 0 && [
      "files",
      "Files",
      report.diffs.length,
      paged(el(".stack"), report.diffs, (d) => diffView(d, openAtFirst.has(d)), 20),
    ],
    tableSection("results", "Build", report.results, (r) => [
      status(r.failed ? "fail" : ran[r.status], r.status),
      nodeLink(r.node, r.name),
      [
        spaced(r.node.split(".")[0]),
        r.failures ? `${counted(r.failures, "failing row")}` : "",
        `${(r.seconds ?? 0).toFixed(2)} s`,
      ]
        .filter(Boolean)
        .join(" · "),
    ]),
    tableSection("checks", "Checks", report.checks, (c) => [
      status(held[c.status], c.status),
      nodeLink(c.node, c.name),
      prose(`${spaced(c.check)}, ${c.subject}: ${c.reason}`),
    ]),
    report.cost.facts.length > 0 && ["cost", "Cost", null, costChart(report.cost)],
  ].filter(Boolean);
}
