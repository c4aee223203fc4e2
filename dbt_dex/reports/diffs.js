// File diffs, with each finding under its line.

function diffLines(unified) {
  const texts = unified
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .replace(/\n$/, "")
    .split(/\r?\n/);
  let [before, after] = [0, 0];
  const lines = texts.filter(Boolean).map((text) => {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (hunk) [before, after] = [+hunk[1], +hunk[2]];
    const kind = { "+": "added", "-": "dropped", " ": "same" }[text[0]];
    if (!kind) return { kind: "hunk", text };
    return {
      kind,
      text: text.slice(1).replace(/\r$/, ""),
      before: kind !== "added" && before++,
      after: kind !== "dropped" && after++,
    };
  });
  pairUp(lines);
  return lines;
}

/** Where as many lines come as go, each is told its counterpart. */
function pairUp(lines) {
  for (const run of lines
    .map((line) => line.kind[0])
    .join("")
    .matchAll(/(d+)(a*)/g)) {
    for (let at = 0, size = run[1].length; size === run[2].length && at < size; at++) {
      const [old, now] = [lines[run.index + at], lines[run.index + size + at]];
      [old.other, now.other] = [now.text, old.text];
    }
  }
}

function withDifferenceMarked({ text, other }) {
  if (other == null) return text;
  const [ours, theirs] = [text, other].map((line) => line.match(/\w+|[^]/gu) ?? []);
  const most = Math.min(ours.length, theirs.length);
  let [start, end] = [0, 0];
  while (start < most && ours[start] === theirs[start]) start++;
  while (end < most - start && ours.at(-1 - end) === theirs.at(-1 - end)) end++;
  const part = (from, to) => ours.slice(from, to).join("");
  return [part(0, start), el("mark", part(start, ours.length - end)), part(ours.length - end)];
}

const findingsIn = grouped(
  report.findings.filter((f) => f.line && f.severity !== "info"),
  (finding) => finding.path,
);

function diffView({ path, op, unified }, open) {
  const lines = diffLines(unified);
  const remarks = grouped(findingsIn.get(path) ?? [], (finding) => finding.line);
  const count = (kind) => number(lines.filter((line) => line.kind === kind).length);
  const render = (line) => [
    el(
      `.line.${line.kind}`,
      el("span", line.before),
      el("span", line.after),
      el("span", { added: "+", dropped: "−" }[line.kind]),
      el("span", withDifferenceMarked(line)),
    ),
    ...(remarks.get(line.after) ?? []).map((f) =>
      el(".remark", badge(SEVERITY_TONES[f.severity], f.severity), el("span", prose(f.message))),
    ),
  ];
  const summary = el(
    "summary",
    el("span.path", report.folder + path),
    op !== "update" && el(`span.tag.${op === "create" ? "pass" : "fail"}`, op === "create" ? "new" : "deleted"),
    el("span.tally", el("span.pass", `+${count("added")}`), el("span.fail", `−${count("dropped")}`)),
  );
  const view = el("details.box.diff", { open: open ? "" : null }, summary);
  const load = () =>
    view.open && view.children.length === 1 && view.append(...paged(el(".lines"), lines, render, 150, 1000));
  view.addEventListener("toggle", load);
  load();
  return view;
}
