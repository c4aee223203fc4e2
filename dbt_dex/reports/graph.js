// The interactive graph: what is shown, what is selected, and the ways to change that.

// Up to this many nodes, a selection fades the rest. In a larger graph it hides them.
const MOST_FADED = 30;
const MOST_COLUMNS = 8;
const HINT = "Click a model or a column to follow it. Drag to pan, Ctrl and scroll to zoom, arrow keys to walk.";

class Graph {
  constructor() {
    this.all = [...nodes.values()];
    this.stage = new Stage({
      cardFor: (node) => card(node, this.selected, this.path),
      onTap: (...at) => this.tap(...at),
    });
    this.panel = el(".panel", { "aria-live": "polite" });
    this.count = el("span.count");
    this.element = el(".box.graph", this.toolbar(), this.stage.element, this.panel);
    this.stage.element.addEventListener("keydown", (event) => this.key(event));
    this.stage.element.addEventListener("pointerover", (event) => this.hover(this.meaningOf(event.target)));
    this.stage.element.addEventListener("pointerleave", () => this.hover());
  }

  /** Needs the element's size, so it comes once that is in the page. */
  start() {
    this.arrange();
    const height =
      this.stage.bounds().height *
      Math.max(0.7, Math.min(1, this.stage.element.clientWidth / this.stage.bounds().width));
    this.stage.element.style.height = `${Math.max(200, Math.min(height + 72, 560, innerHeight * 0.7))}px`;
    this.frame(this.gravest());
  }

  /** Where to look first: a cause before its effects. */
  ranked() {
    const weight = (node) => ({ fail: 4, warn: 2 })[node.tone] ?? 0;
    return this.all.toSorted((a, b) => weight(b) + b.edited - weight(a) - a.edited);
  }

  gravest() {
    return this.ranked()[0];
  }

  link(node) {
    return el("button.link", { onclick: () => this.select({ node }, { jump: true }) }, node.name);
  }

  /** All that is shown, if that can be read or is an overview; or else the surroundings of one node. */
  frame(node) {
    if (this.stage.fittingScale() >= 0.6 || (!this.selected && this.all.length > MOST_ROUTED)) return this.stage.fit();
    this.stage.fit([node], 0.85);
    const { left, width } = this.stage.bounds();
    if (width * 0.85 > this.stage.element.clientWidth)
      this.stage.pan(Math.min(0, 20 - (this.stage.x + left * 0.85)), 0);
  }

  select(target, { jump = false } = {}) {
    const anchor = (target ?? this.selected)?.node;
    const was = anchor && this.stage.nodes.includes(anchor) && this.stage.scale >= READABLE && [anchor.x, anchor.y];
    const narrowed = this.all.length > MOST_FADED;
    this.selected = target;
    this.path = target && pathThrough(target);
    this.arrange();
    if (!anchor) return;
    if (!was || jump || (narrowed && (!target || this.stage.fittingScale() >= 0.6))) this.frame(anchor);
    else this.stage.pan((was[0] - anchor.x) * this.stage.scale, (was[1] - anchor.y) * this.stage.scale);
    if (target) this.stage.reveal(anchor, this.port(anchor, target.column));
  }

  arrange() {
    const shown = this.path && this.all.length > MOST_FADED ? this.all.filter((n) => this.path.nodes.has(n)) : this.all;
    for (const node of shown) {
      const folded = this.columnsWorthShowing(node, shown.length);
      node.foldable = folded.length < node.columns.length;
      node.shown = node.open ? node.columns : folded;
      const rows = node.shown.length + node.foldable;
      node.height = CARD.head + rows * CARD.row + (rows ? 8 : 0);
    }
    this.edges = layOut(shown);
    this.stage.show(shown);
    this.paint(this.path);
    const total = counted(this.all.length, "node");
    const starts = !this.selected &&
      this.all.length > MOST_FADED && [
        "Start at",
        this.ranked()
          .slice(0, 3)
          .map((node) => this.link(node)),
      ];
    const clear = this.selected && el("button.link", { onclick: () => this.select(null) }, "Show all");
    fill(
      this.count,
      this.path ? `${number(this.path.nodes.size)} of ${total}` : `${total}${starts ? "." : ""}`,
      clear,
      starts && el("span.starts", starts),
    );
    fill(
      this.panel,
      this.selected ? details(this.selected, (target) => this.select(target)) : [this.legend(), el("p.soft", HINT)],
    );
    this.panel.classList.toggle("open", Boolean(this.selected));
  }

  columnsWorthShowing(node, among) {
    if (node.kind === "metric" || (among <= 12 && node.columns.length <= MOST_COLUMNS)) return node.columns;
    const marked = node.columns.filter((column) => column.tone);
    const origins = node.columns.filter((column) => !column.tone && column.feeds.some((fed) => fed.column.tone));
    const wanted = new Set([...marked, ...origins].slice(0, among > MOST_ROUTED ? 3 : MOST_COLUMNS));
    return node.columns.filter((column) => wanted.has(column) || this.path?.columns?.has(column));
  }

  /** The height at which lines meet a column, or the card's head when that column is not shown. */
  port(node, column) {
    const at = node.shown.indexOf(column);
    return node.y + (at < 0 ? CARD.head / 2 : CARD.head + 4 + (at + 0.5) * CARD.row);
  }

  paint(path) {
    const batches = new Map();
    const add = (style, { from, to, via }, source, column) => {
      const key = JSON.stringify(style);
      if (!batches.has(key)) batches.set(key, { ...style, paths: [] });
      const between = via.flatMap(({ x, y }) => [
        [x, y],
        [x + CARD.width, y],
      ]);
      batches
        .get(key)
        .paths.push([[from.x + CARD.width, this.port(from, source)], ...between, [to.x, this.port(to, column)]]);
    };
    const lit = { tone: "edit", alpha: 1, weight: 2 };
    const plain = this.edges.length > 300 ? 0.35 : 1;
    for (const edge of this.edges) {
      const { from, to } = edge;
      const within = path?.nodes.has(from) && path.nodes.has(to);
      if (to.parents.includes(from))
        add(
          within && !path.columns
            ? { ...lit, weight: 1.5, alpha: 0.7 * plain }
            : { alpha: path ? 0.3 : plain, weight: 1.25 },
          edge,
        );
      for (const source of from.shown) {
        for (const { column } of source.feeds.filter(
          (fed) => fed.column.node === to && to.shown.includes(fed.column),
        )) {
          if (path?.columns?.has(source) && path.columns.has(column)) add(lit, edge, source, column);
          else if (column.tone)
            add({ tone: column.tone, alpha: path?.columns ? 0.2 : 0.75, weight: 1.5 }, edge, source, column);
        }
        if (!source.decides.includes(to)) continue;
        if (path?.deciding.has(source)) add({ ...lit, weight: 1.5, dashed: true }, edge, source);
        else if (source.gone) add({ tone: "fail", alpha: 0.75, weight: 1.5, dashed: true }, edge, source);
      }
    }
    this.stage.lines = [...batches.values()].sort((a, b) => a.weight - b.weight);
    this.stage.redraw();
  }

  meaningOf(element) {
    return meanings.get(element.closest(".head, .column, .fold"));
  }

  hover(target) {
    const column = this.selected ? undefined : target?.column;
    if (column !== this.hovered) this.paint(column ? pathThrough(target) : this.path);
    this.hovered = column;
  }

  tap(element, node) {
    const target = this.meaningOf(element) ?? (node && { node });
    const again = target?.node === this.selected?.node && target?.column === this.selected?.column;
    if (target?.fold) this.fold(target.node);
    else this.select(again ? null : target);
  }

  fold(node) {
    const [x, y] = [node.x, node.y];
    node.open = !node.open;
    this.arrange();
    this.stage.pan((x - node.x) * this.stage.scale, (y - node.y) * this.stage.scale);
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [dx, dy] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    const action = {
      "+": () => this.stage.zoom(1.25),
      "=": () => this.stage.zoom(1.25),
      "-": () => this.stage.zoom(0.8),
      0: () => this.stage.fit(),
      Escape: () => this.select(null),
      Enter: () => (this.selected ? this.fold(this.selected.node) : this.select({ node: this.gravest() })),
    }[event.key];
    if (action) action();
    else if (dx === undefined) return;
    else if (event.shiftKey) this.stage.pan(-80 * dx, -80 * dy);
    else this.select(this.selected ? (this.neighbour(dx, dy) ?? this.selected) : { node: this.gravest() });
    event.preventDefault();
  }

  neighbour(dx, dy) {
    const { node, column } = this.selected;
    if (dy) {
      const lane = this.stage.nodes.filter((other) => other.x === node.x).sort((a, b) => a.y - b.y);
      const stops = lane.flatMap((each) => [{ node: each }, ...each.shown.map((c) => ({ node: each, column: c }))]);
      return stops[stops.findIndex((stop) => stop.node === node && stop.column === column) + dy];
    }
    const stops = column
      ? column[dx < 0 ? "sources" : "feeds"].map((step) => ({ node: step.column.node, column: step.column }))
      : node[dx < 0 ? "parents" : "children"].map((other) => ({ node: other }));
    const distance = (stop) => Math.hypot(stop.node.x - node.x, stop.node.y - node.y);
    return stops.sort((a, b) => distance(a) - distance(b))[0];
  }

  legend() {
    const labels = { edit: "Changed", warn: "Changes data, or has a warning", fail: "Breaks" };
    const used = (tone) => this.all.some((node) => node.tone === tone || (tone === "edit" && node.edited));
    return legend(Object.entries(labels).filter(([tone]) => used(tone)));
  }

  toolbar() {
    const zoom = (factor) => () => this.stage.zoom(factor);
    const buttons = [iconButton("minus", "Zoom out", zoom(0.8)), iconButton("plus", "Zoom in", zoom(1.25))];
    const found = (target) => {
      this.select(target, { jump: true });
      this.stage.element.focus({ preventScroll: true });
    };
    return el(
      ".toolbar",
      searchBox(found),
      this.count,
      el(
        ".buttons",
        buttons,
        iconButton("fit", "Fit all", () => this.stage.fit()),
      ),
    );
  }
}
