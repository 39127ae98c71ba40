// Lays out a graph in rows, with its edges going down.
//
// A layout takes sizes in the order of the data flow, and edges as pairs of their positions. It
// gives { width, height, frames, routes }. A route is an SVG path, or null for an edge left out.

const MOST_BENDS = 5000;
const BOX_GAP = 16;

function layOutInRows(sizes, edges, rowGap) {
  const slots = sizes.map((size) => ({ ...size, isBox: true, row: 0, x: 0, above: [], below: [] }));
  assignRows(slots, edges.filter(([from, to]) => from < to));
  const rows = Array.from({ length: greatest(slots.map((each) => each.row)) + 1 }, () => []);
  for (const slot of slots) rows[slot.row].push(slot);
  const ways = threadEdges(slots, edges, rows);
  untangle(rows);
  align(rows);
  const all = rows.flat();
  const left = all.reduce((least, each) => Math.min(least, each.x - each.width / 2), Infinity);
  let top = 0;
  for (const row of rows) {
    const bottom = top + greatest(row.map((each) => each.height));
    for (const each of row) Object.assign(each, { x: each.x - left, y: (top + bottom - each.height) / 2, top, bottom });
    top = bottom + rowGap;
  }
  return {
    width: greatest(all.map((each) => each.x + each.width / 2)),
    height: top - rowGap,
    frames: slots.map(({ x, y, width }, at) => ({ ...sizes[at], x: x - width / 2, y })),
    routes: ways.map((way) => way && routeAlong(way)),
  };
}

// As high as its operands allow, and then down to its users if that shortens its edges.
// A port holds nothing in place, and stands next to what it is joined to.
function assignRows(slots, edges) {
  const users = slots.map(() => []), reads = slots.map(() => 0);
  for (const [from, to] of edges.filter(([, to]) => !slots[to].isPort)) {
    users[from].push(slots[to]);
    if (!slots[from].isPort) reads[to]++;
  }
  slots.forEach((slot, at) => { for (const user of users[at]) user.row = Math.max(user.row, slot.row + 1); });
  for (let at = slots.length - 1; at >= 0; at--) {
    if (users[at].length < Math.max(reads[at], 1)) continue;
    slots[at].row = users[at].reduce((least, user) => Math.min(least, user.row), Infinity) - 1;
  }
  for (const [from, to] of edges.filter(([, to]) => slots[to].isPort)) slots[to].row = Math.max(slots[to].row, slots[from].row + 1);
}

// An edge takes a slot in each row that it passes, which the edges from one box share.
// Where that would take too many, the longest edges are left out.
function threadEdges(slots, edges, rows) {
  const ways = edges.map(() => null);
  const span = (at) => slots[edges[at][1]].row - slots[edges[at][0]].row;
  const join = (upper, lower) => { upper.below.push(lower); lower.above.push(upper); };
  let bends = 0;
  for (const at of [...edges.keys()].sort((a, b) => span(a) - span(b))) {
    const [from, to] = edges[at].map((each) => slots[each]);
    const trunk = (from.trunk ??= [from]);
    if (span(at) < 1 || (bends += Math.max(span(at) - trunk.length, 0)) > MOST_BENDS) continue;
    while (trunk.length < span(at)) {
      const bend = { width: 0, height: 0, x: 0, above: [], below: [] };
      rows[from.row + trunk.length].push(bend);
      join(trunk.at(-1), bend);
      trunk.push(bend);
    }
    join(trunk[span(at) - 1], to);
    ways[at] = [...trunk.slice(0, span(at)), to];
  }
  return ways;
}

function sweep(rows, times, visit) {
  for (let turn = 0; turn < times; turn++) {
    for (const row of turn % 2 ? rows.toReversed() : rows) visit(row, turn % 2 ? "below" : "above", turn);
  }
}

// Sorts each row by where its neighbours are, so that few edges cross.
function untangle(rows) {
  const number = (row) => row.forEach((each, at) => { each.x = (at + 0.5) / row.length; });
  rows.forEach(number);
  sweep(rows, 8, (row, side) => {
    const tied = row.filter((each) => each[side].length);
    for (const each of tied) each.wanted = sum(each[side].map((other) => other.x)) / each[side].length;
    tied.sort((a, b) => b.wanted - a.wanted);
    row.forEach((each, at) => { if (each[side].length) row[at] = tied.pop(); });
    number(row);
  });
}

// Moves each slot towards its neighbours. Long edges pull hardest, so that they run straight.
function align(rows) {
  for (const row of rows) settle(row, () => [0, 1]);
  sweep(rows, 25, (row, side, turn) => settle(row, (slot) => {
    const others = turn < 16 && slot[side].length ? slot[side] : [...slot.above, ...slot.below];
    if (!others.length) return [slot.x, 0.01];
    const bends = others.filter((each) => !each.isBox), boxes = others.filter((each) => each.isBox);
    const near = slot.isBox ? boxes : bends;
    const xs = (near.length ? near : others).map((each) => each.x).sort((a, b) => a - b);
    const middle = (xs[(xs.length - 1) >> 1] + xs[xs.length >> 1]) / 2;
    return [middle, slot.isBox ? (slot.above.length + 0.2) * (slot.below.length + 1) : 1 + 2 * bends.length];
  }));
}

// Puts a row as near as it can be to where each slot is wanted, in order and without overlap.
function settle(row, wish) {
  const blocks = [];
  let offset = 0;
  row.forEach((slot, at) => {
    const last = row[at - 1];
    if (last) offset += (last.width + slot.width) / 2 + (last.isBox || slot.isBox ? BOX_GAP : BOX_GAP / 2);
    const [x, weight] = wish(slot);
    slot.offset = offset;
    const block = { first: at, x: x - offset, weight };
    while (blocks.length && blocks.at(-1).x > block.x) {
      const other = blocks.pop(), both = other.weight + block.weight;
      Object.assign(block, { first: other.first, x: (other.x * other.weight + block.x * block.weight) / both, weight: both });
    }
    blocks.push(block);
  });
  blocks.forEach(({ first, x }, at) => {
    for (const slot of row.slice(first, blocks[at + 1]?.first)) slot.x = x + slot.offset;
  });
}

function routeAlong(way) {
  const port = (box, other) => {
    const reach = Math.max(box.width / 2 - 12, 0), away = other.x - box.x;
    const isAbove = Math.abs(away) < reach && other.width < box.width;
    return box.x + (isAbove ? away : Math.abs(away) < other.width / 2 - 12 ? 0 : clamp(away / 3, -reach, reach));
  };
  const xs = way.map((each) => each.x), last = way.at(-1);
  xs[0] = port(way[0], way[1]);
  xs[way.length - 1] = port(last, way.at(-2));
  const steps = way.slice(1).map((slot, at) => {
    const middle = (way[at].bottom + slot.top) / 2;
    return `V${way[at].bottom}C${xs[at]} ${middle} ${xs[at + 1]} ${middle} ${xs[at + 1]} ${slot.top - 4}`;
  });
  return `M${xs[0]} ${way[0].y + way[0].height}${steps.join("")}V${last.y}`;
}
