// Finds a model or a column by name.

function matching(text) {
  const wanted = text.trim().toLowerCase();
  const found = [];
  for (const node of wanted ? nodes.values() : []) {
    for (const column of [undefined, ...node.columns]) {
      const own = (column ?? node).name.toLowerCase();
      const name = column && wanted.includes(".") ? `${node.name.toLowerCase()}.${own}` : own;
      const closeness = name === wanted ? 0 : name.startsWith(wanted) ? 2 : 4;
      if (name.includes(wanted)) found.push({ node, column, rank: closeness + Boolean(column) });
    }
  }
  return found.sort((a, b) => a.rank - b.rank);
}

function searchBox(onFound) {
  const label = "Find a model or column";
  const input = el("input", {
    type: "text",
    placeholder: label,
    "aria-label": label,
    role: "combobox",
    "aria-controls": "matches",
  });
  const list = el("ul.matches", { id: "matches", role: "listbox", hidden: "" });
  let matches = [];
  let active = 0;

  function show(open) {
    const shown = matches.slice(0, 8);
    active = (active + shown.length) % shown.length || 0;
    const options = shown.map(({ node, column }, at) =>
      el(
        "li",
        {
          id: `match-${at}`,
          role: "option",
          "aria-selected": at === active,
          onmousedown: (event) => choose(event, at),
        },
        column ? [el("span.soft", `${node.name}.`), column.name] : node.name,
      ),
    );
    const rest = matches.length - shown.length;
    fill(
      list,
      options,
      (rest > 0 || !shown.length) && el("li.soft", rest ? `and ${number(rest)} more` : "Nothing matches."),
    );
    list.hidden = !open;
    input.setAttribute("aria-expanded", open);
    input.setAttribute("aria-activedescendant", `match-${active}`);
  }

  function choose(event, at) {
    event.preventDefault();
    const { node, column } = matches[at] ?? {};
    if (node) onFound({ node, column });
  }

  function search() {
    [matches, active] = [matching(input.value), 0];
    show(Boolean(input.value.trim()));
  }

  input.addEventListener("input", search);
  input.addEventListener("focus", search);
  input.addEventListener("blur", () => show(false));
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter") choose(event, active);
    if (event.key === "Escape") input.blur();
    if (!step) return;
    event.preventDefault();
    active += step;
    show(true);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    input.focus();
    input.select();
  });
  return el(".search", icon("search"), input, el("kbd", "/"), list);
}
