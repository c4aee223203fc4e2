// Rows, values, metrics and cost as bars. Each bar has its figure beside it.

const legend = (entries) =>
  el(
    "ul.legend",
    entries.map(([tone, label]) => el("li", el(`i.${tone}`), label)),
  );

/** `parts` are `[tone, amount]`, and `whole` is the amount that fills the track. */
function bar(label, parts, whole, figure) {
  const pieces = parts.filter(([, amount]) => amount > 0);
  const track = pieces.map(([tone, amount]) => el(`i.${tone}`, { style: { width: `${(100 * amount) / whole}%` } }));
  return el(".bar", el("span.label", label), el(".track", { "aria-hidden": "true" }, track), el("span.figure", figure));
}

function change(before, after, unit = "") {
  const delta = after - before;
  return [el("b", signed(delta), unit), before ? el("span.soft", ` (${percent(delta / before)})`) : ""];
}

function rowChart(rows) {
  const { rows_before: before, rows_after: after } = rows;
  const head = (summary) => el("header", el("h3", nodeLink(rows.node, rows.name)), el("span", summary));
  if (after == null) {
    return el(".box.chart", head(el("span.soft", "Not measured")), causes(rows));
  }
  // With no key, a row with other values is counted as one removed and one added.
  const paired = rows.changed == null && rows.columns.length ? Math.min(rows.added, rows.removed) : 0;
  const added = (rows.added ?? Math.max(0, after - before)) - paired;
  const removed = (rows.removed ?? Math.max(0, before - after)) - paired;
  const changed = Math.min(rows.changed ?? paired, before - removed);
  const kept = [
    ["kept", before - removed - changed],
    ["warn", changed],
  ];
  const whole = Math.max(before, after);
  const sides = [
    bar("Before", [...kept, ["fail", removed]], whole, number(before)),
    bar("After", [...kept, ["pass", added]], whole, number(after)),
  ];
  const tally = [
    ["fail", removed, "removed"],
    ["pass", added, "added"],
    ["warn", changed, paired ? "replaced" : "with other values"],
  ];
  const how = rows.key && (rows.key.length ? `by ${rows.key.join(", ")}` : "as whole rows, with no key");
  const values = rows.columns.toSorted((a, b) => b[1] - a[1]);
  const valueBar = ([name, count]) =>
    bar(nodeLink(rows.node, name, name), [["warn", count]], after, [
      number(count),
      el("span.soft", ` (${percent(count / after)})`),
    ]);
  return el(
    ".box.chart",
    head(
      after === before
        ? el("span.soft", "Same number of rows")
        : change(before, after, Math.abs(after - before) === 1 ? " row" : " rows"),
    ),
    el(".bars", added || removed ? sides : bar("Rows", kept, whole, number(after))),
    el(
      ".under",
      legend(tally.filter(([, n]) => n).map(([tone, n, word]) => [tone, `${number(n)} ${word}`])),
      how && el("span.soft", `Compared ${how}`),
    ),
    causes(rows),
    values.length > 0 && [el("h4", "Values that change"), paged(el(".bars"), values, valueBar, 6)],
  );
}

function causes({ edits, interaction }) {
  const cause = (what, delta) => el("li", what, el("b", delta == null ? el("span.soft", "unknown") : signed(delta)));
  const told = edits.map(({ before, after, line, delta }) => {
    const side = (kind, sign, text, other) =>
      text && el(`.line.${kind}`, el("span", sign), el("span", withDifferenceMarked({ text, other })));
    return cause(
      [
        line && el("span.soft", `Line ${line}`),
        el("div", side("dropped", "−", before, after), side("added", "+", after, before)),
      ],
      delta,
    );
  });
  return (
    told.length > 0 && [
      el("h4", "Rows, by edit"),
      el("ul.causes", told, interaction ? cause("Their interplay, or upstream", interaction) : ""),
    ]
  );
}

function metricChart({ name, before, after, period, withheld, new: isNew }) {
  const numeric = [before, after].every((value) => typeof value === "number");
  const whole = Math.max(...[before, after].map((value) => (typeof value === "number" ? Math.abs(value) : 0)));
  const side = (label, tone, value) =>
    typeof value === "number"
      ? bar(label, [[tone, Math.abs(value)]], whole, number(value))
      : bar(label, [], 1, value ?? "null");
  return el(
    ".box.chart",
    el(
      "header",
      el("h3", name, el("span.tag", "metric")),
      el("span", numeric ? change(before, after) : isNew && "New"),
    ),
    withheld
      ? el("p.soft", "Its value is not shown: it is made from personal data.")
      : el(".bars", !isNew && side("Before", "kept", before), side("After", "warn", after)),
    period && el("p.soft", `For ${period}.`),
  );
}

function costChart({ facts, spent, budget }) {
  const used =
    budget > 0 &&
    spent != null &&
    bar(
      "Of the budget",
      [[spent >= budget ? "fail" : "edit", Math.min(spent, budget)]],
      budget,
      percent(spent / budget),
    );
  return el(
    ".box.chart",
    el(
      "dl.costs",
      facts.map(([label, text]) => el("div", el("dt", label), el("dd", text))),
    ),
    used && el(".bars", used),
  );
}
