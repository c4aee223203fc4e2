// The frame of the page, and the verdict.

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  document.dispatchEvent(new Event("themechange"));
}

function figures() {
  const all = [...nodes.values()];
  const edited = all.filter((node) => node.state in STATES).length;
  const reached = all.filter((node) => node.state === "downstream").length;
  const bySeverity = grouped(report.findings, (finding) => finding.severity);
  const [errors, warnings] = ["error", "warning"].map((severity) => bySeverity.get(severity)?.length ?? 0);
  const measured = report.rows.some((rows) => rows.rows_after != null);
  const moved = report.rows.filter((rows) => rows.moved).length;
  const spent = report.cost.facts.find(([label]) => label === "Spent");
  const shown = [
    [errors, errors === 1 ? "error" : "errors", errors && "fail"],
    [warnings, warnings === 1 ? "warning" : "warnings", warnings && "warn"],
    edited > 0 && [edited, "changed"],
    edited > 0 && [reached, "downstream"],
    measured && [moved, moved === 1 ? "changes data" : "change data"],
    !edited && report.checks.length > 0 && [report.checks.length, "checks"],
    spent && [spent[1], "spent"],
  ];
  const figure = ([value, label, tone]) =>
    el(`li.${tone || ""}`, el("b", typeof value === "number" ? number(value) : value), label);
  return el("ul.figures", shown.filter(Boolean).map(figure));
}

function verdict() {
  const { tone, headline } = report.verdict;
  const gravest = report.findings.filter((f) => f.severity !== "info" || f.code.endsWith("_changed")).slice(0, 1);
  // The causes of a change in rows have their chart.
  const gist = ({ code, message }) => (code === "rows_changed" ? message.replace(/\. [+-]\d.*/s, ".") : message);
  const lead = report.errors.length ? report.errors : gravest.map(gist);
  const facts = report.facts.map(([label, text]) => el("li", `${label} `, el("span", text)));
  return el(
    "section.verdict",
    badge(tone),
    el(
      ".words",
      el("h1", headline),
      lead.map((text) => el("p.lead", prose(text))),
      facts.length > 0 && el("ul.facts", facts),
    ),
    !report.errors.length && figures(),
  );
}

{
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", () => setTheme(preference.matches));
  setTheme(preference.matches);

  const parts = sections();
  const toggle = iconButton("theme", "Light or dark", () =>
    setTheme(document.documentElement.dataset.theme !== "dark"),
  );
  const links = parts.map(([id, title]) => el("a", { href: `#to-${id}` }, title));
  const top = el(
    "header.top",
    el(".inner", el("span.brand", el("b", "dbt-dex"), report.command), el("nav", links), toggle),
  );
  const limits =
    report.limits.length > 0 &&
    el(
      "ul.box.limits",
      report.limits.map((text) => el("li", badge("info"), el("span", prose(text)))),
    );
  const body = parts.map(([id, title, count, content]) =>
    el("section", { id: `to-${id}` }, el("h2", title, count && el("span.soft", number(count))), content),
  );
  const footer = el("footer.soft", `Written by dbt-dex ${report.version}. This page loads nothing and sends nothing.`);
  document.getElementById("fallback").replaceWith(top, el("main", verdict(), limits, body, footer));
  graph?.start();
}
