// A surface to pan and zoom. Lines are painted on a canvas, and only the cards in view are elements.

// Below this scale text cannot be read, so cards are painted as blocks.
const READABLE = 0.42;

class Stage {
  constructor({ cardFor, onTap }) {
    this.canvas = el("canvas", { "aria-hidden": "true" });
    this.layer = el(".cards");
    this.tip = el(".tip", { hidden: "" });
    const label = "Lineage graph. Arrow keys move between models and columns.";
    this.element = el(
      ".stage",
      { tabindex: 0, role: "application", "aria-label": label },
      this.canvas,
      this.layer,
      this.tip,
    );
    Object.assign(this, { cardFor, x: 0, y: 0, scale: 1, nodes: [], lines: [], mounted: new Map() });
    this.listen(onTap);
    new ResizeObserver(() => this.redraw()).observe(this.element);
    document.addEventListener("themechange", () => this.redraw());
  }

  show(shown) {
    this.nodes = shown;
    this.mounted.clear();
    this.layer.replaceChildren();
    this.redraw();
  }

  bounds(of = this.nodes) {
    const [left, top] = [Math.min(...of.map((n) => n.x)), Math.min(...of.map((n) => n.y))];
    const [right, bottom] = [Math.max(...of.map((n) => n.x + CARD.width)), Math.max(...of.map((n) => n.y + n.height))];
    return { left, top, width: right - left, height: bottom - top };
  }

  fittingScale(of) {
    const { width, height } = this.bounds(of);
    return Math.min(1, (this.element.clientWidth - 40) / width, (this.element.clientHeight - 48) / height);
  }

  fit(of, scale = this.fittingScale(of)) {
    const { left, top, width, height } = this.bounds(of);
    this.scale = scale;
    this.x = this.element.clientWidth / 2 - (left + width / 2) * scale;
    this.y = Math.max(this.element.clientHeight / 2 - (top + height / 2) * scale, 24 - top * scale);
    this.redraw();
  }

  /** Pans no further than it takes to see a row of a card. */
  reveal(node, y) {
    const into = (start, size, room) => Math.max(0, 16 - start) || Math.min(0, room - 16 - start - size);
    this.pan(
      into(this.x + node.x * this.scale, CARD.width * this.scale, this.element.clientWidth),
      into(this.y + (y - CARD.head / 2) * this.scale, CARD.head * this.scale, this.element.clientHeight),
    );
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.redraw();
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const ratio = Math.min(2, Math.max(this.fittingScale() / 2, this.scale * factor)) / this.scale;
    this.scale *= ratio;
    this.pan((x - this.x) * (1 - ratio), (y - this.y) * (1 - ratio));
  }

  listen(onTap) {
    const pointers = new Map();
    const local = (event) => {
      const { left, top } = this.element.getBoundingClientRect();
      return [event.clientX - left, event.clientY - top];
    };
    const on = (type, handler) => this.element.addEventListener(type, handler, { passive: false });
    let travelled = 0;
    on("pointerdown", (event) => {
      if (event.button) return;
      if (event.isPrimary) pointers.clear();
      travelled = pointers.size ? Infinity : 0;
      pointers.set(event.pointerId, local(event));
    });
    on("pointermove", (event) => {
      const [was, now] = [pointers.get(event.pointerId), local(event)];
      if (!was || !event.buttons) return;
      const other = [...pointers.values()].find((place) => place !== was);
      const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
      pointers.set(event.pointerId, now);
      travelled += distance(was, now);
      if (travelled > 4) this.element.setPointerCapture(event.pointerId);
      if (other) this.zoom(distance(now, other) / (distance(was, other) || 1), ...other);
      else this.pan(now[0] - was[0], now[1] - was[1]);
    });
    for (const type of ["pointerup", "pointercancel"]) on(type, (event) => pointers.delete(event.pointerId));
    const under = (event) => {
      const [x, y] = local(event).map((value, axis) => (value - [this.x, this.y][axis]) / this.scale);
      return this.nodes.find(
        (node) => x >= node.x && x <= node.x + CARD.width && y >= node.y && y <= node.y + node.height,
      );
    };
    on("click", (event) => travelled <= 4 && onTap(event.target, under(event)));
    on("pointermove", (event) => {
      const node = this.scale < READABLE && !event.buttons && under(event);
      const [x, y] = local(event);
      fill(this.tip, node && node.name).hidden = !node;
      this.tip.style.transform = `translate(${Math.min(x + 12, this.element.clientWidth - this.tip.offsetWidth)}px, ${Math.max(0, y - 30)}px)`;
    });
    for (const type of ["pointerleave", "click"]) on(type, () => (this.tip.hidden = true));
    // A bare wheel is the page's, so that the graph never traps a reader who is scrolling past.
    on("wheel", (event) => {
      if (event.ctrlKey || event.metaKey) {
        this.zoom(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 120), ...local(event));
      } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(-event.deltaX, 0);
      else return;
      event.preventDefault();
    });
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  draw() {
    const { canvas, scale } = this;
    const [width, height, ratio] = [this.element.clientWidth, this.element.clientHeight, devicePixelRatio];
    const [x, y] = [Math.round(this.x), Math.round(this.y)];
    const inView = (left, top, right, bottom) =>
      right * scale + x > 0 && left * scale + x < width && bottom * scale + y > 0 && top * scale + y < height;
    const style = getComputedStyle(this.element);
    const colour = (tone) => style.getPropertyValue(`--${tone || "edge"}`);
    Object.assign(canvas, { width: width * ratio, height: height * ratio });
    const pen = canvas.getContext("2d");
    pen.setTransform(ratio * scale, 0, 0, ratio * scale, ratio * x, ratio * y);
    for (const { tone, alpha, weight, dashed, paths } of this.lines) {
      // A canvas draws hairlines many times faster than any other line.
      const lineWidth = paths.length > 300 ? 1 / (scale * ratio) : Math.max(weight, 0.8 / scale);
      Object.assign(pen, { strokeStyle: colour(tone), globalAlpha: alpha, lineWidth });
      pen.setLineDash(dashed ? [4, 4] : []);
      for (const points of paths) {
        const heights = points.map((point) => point[1]);
        if (inView(points[0][0], Math.min(...heights) - 1, points.at(-1)[0], Math.max(...heights) + 1))
          curve(pen, points);
      }
    }
    const visible = this.nodes.filter((node) => inView(node.x, node.y, node.x + CARD.width, node.y + node.height));
    for (const [tone, blocks] of scale < READABLE ? grouped(visible, (node) => node.tone) : []) {
      Object.assign(pen, { fillStyle: colour(tone), globalAlpha: 1 });
      for (const node of blocks) pen.fillRect(node.x, node.y, CARD.width, node.height);
    }
    this.layer.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    this.mount(new Set(scale < READABLE ? [] : visible));
  }

  mount(wanted) {
    for (const [node, card] of this.mounted) {
      if (!wanted.has(node) && this.mounted.delete(node)) card.remove();
    }
    for (const node of wanted) {
      if (!this.mounted.has(node)) this.mounted.set(node, this.layer.appendChild(this.cardFor(node)));
    }
  }
}

function curve(pen, points) {
  pen.beginPath();
  pen.moveTo(...points[0]);
  points.reduce(([x0, y0], [x1, y1]) => {
    pen.bezierCurveTo((x0 + x1) / 2, y0, (x0 + x1) / 2, y1, x1, y1);
    return [x1, y1];
  });
  pen.stroke();
}
