// Places nodes in layers from left to right. It reads `height` and `inputs`, and writes `x` and `y`.

const CARD = { width: 216, head: 52, row: 24, across: 76, down: 20 };
// In a larger graph edges run straight, and a tall layer is wrapped.
const MOST_ROUTED = 120;

/** Returns the edges, each with the free places in the layers that it crosses. */
function layOut(shown) {
  const slots = new Map(shown.map((node) => [node, { node, height: node.height, layer: 0, ins: [], outs: [] }]));
  const edges = shown.flatMap((to) => to.inputs.filter((p) => slots.has(p)).map((from) => ({ from, to, via: [] })));
  assignLayers(slots, edges);
  const all = [...slots.values()];
  const routed = shown.length <= MOST_ROUTED;
  for (const edge of edges) {
    const [from, to] = [slots.get(edge.from), slots.get(edge.to)];
    for (let layer = from.layer + 1; routed && layer < to.layer; layer++) {
      edge.via.push({ height: 0, layer, ins: [], outs: [] });
    }
    all.push(...edge.via);
    [from, ...edge.via, to].reduce((left, right) => (left.outs.push(right), right.ins.push(left), right));
  }
  const layers = [...grouped(all, (slot) => slot.layer)].sort(([a], [b]) => a - b).map(([, layer]) => layer);
  untangle(layers);
  (routed ? align : wrap)(layers, shown.length);
  for (const { node, x, y } of slots.values()) Object.assign(node, { x, y });
  return edges;
}

function assignLayers(slots, edges) {
  const leaving = grouped(edges, (edge) => edge.from);
  const waiting = new Map([...grouped(edges, (edge) => edge.to)].map(([node, ins]) => [node, ins.length]));
  const roots = [...slots.keys()].filter((node) => !waiting.has(node));
  const ready = [...roots];
  for (const node of ready) {
    for (const { to } of leaving.get(node) ?? []) {
      slots.get(to).layer = Math.max(slots.get(to).layer, slots.get(node).layer + 1);
      if (!waiting.set(to, waiting.get(to) - 1).get(to)) ready.push(to);
    }
  }
  for (const root of roots.filter((node) => leaving.has(node))) {
    slots.get(root).layer = Math.min(...leaving.get(root).map(({ to }) => slots.get(to).layer)) - 1;
  }
}

const mean = (values, otherwise) => (values.length ? values.reduce((a, b) => a + b) / values.length : otherwise);

function sweep(layers, rounds, visit) {
  for (let round = 0; round < rounds; round++) {
    for (const layer of round % 2 ? layers.toReversed() : layers) visit(layer, round % 2 ? "outs" : "ins");
  }
}

/** Sorts each layer by where its neighbours are, which undoes most crossings. */
function untangle(layers) {
  const rank = (layer) => layer.forEach((slot, at) => (slot.rank = (at + 0.5) / layer.length));
  layers.forEach(rank);
  sweep(layers, 5, (layer, side) => {
    for (const slot of layer)
      slot.pull = mean(
        slot[side].map((other) => other.rank),
        slot.rank,
      );
    rank(layer.sort((a, b) => a.pull - b.pull));
  });
}

function align(layers) {
  const middle = (slot) => slot.y + slot.height / 2;
  layers.forEach((layer, at) => {
    for (const slot of layer) slot.x = at * (CARD.width + CARD.across);
    settle(layer, () => 0);
  });
  sweep(layers, 5, (layer, side) => settle(layer, (slot) => mean(slot[side].map(middle), middle(slot))));
}

/** Puts each slot as near to its wish as order and spacing allow: those that collide move as one block. */
function settle(layer, wishOf) {
  const blocks = [];
  let offset = 0;
  for (const slot of layer) {
    let block = { members: [[slot, offset]], sum: wishOf(slot) - slot.height / 2 - offset };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).members.length > block.sum / block.members.length) {
      const above = blocks.pop();
      block = { members: above.members.concat(block.members), sum: above.sum + block.sum };
    }
    blocks.push(block);
    offset += slot.height + CARD.down;
  }
  for (const { members, sum } of blocks) {
    for (const [slot, at] of members) slot.y = Math.round(sum / members.length + at);
  }
}

function wrap(layers, count) {
  const most = Math.ceil(Math.sqrt(count) * 1.4);
  let x = 0;
  for (const layer of layers) {
    const lanes = Math.ceil(layer.length / most);
    for (let lane = 0; lane < lanes; lane++, x += CARD.width + CARD.down) {
      const members = layer.filter((_, at) => at % lanes === lane);
      for (const slot of members) slot.x = x;
      settle(members, () => 0);
    }
    x += 2 * CARD.across;
  }
}
