// Memory over the schedule, and what is alive at one step. memory.py writes what is read here.

const aliveBytes = ({ kinds }, column) => sum(kinds.map(([, , sizes]) => sizes[column]));
let plotted = { memory: null, column: null };

function peakColumn(memory) {
  const totals = memory.steps.map((_, column) => aliveBytes(memory, column));
  return totals.indexOf(greatest(totals));
}

function bytes(size) {
  const power = clamp(Math.floor(Math.log2(size) / 10), 0, 5);
  return power ? `${(size / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB` : `${size} B`;
}

const showColumn = (column, memory = place.memory) => go({ memory, column }, { reveals: false });

function showMemory() {
  const { memory, column } = place;
  byId("memory").hidden = column === null;
  byId("show-memory").setAttribute("aria-pressed", column !== null);
  if (column === null || (memory === plotted.memory && column === plotted.column)) return;
  if (memory !== plotted.memory) drawPlot(memory);
  plotted = { memory, column };
  byId("cursor").setAttribute("d", `M${column + 0.5} 0V100`);
  byId("plot").setAttribute("aria-valuenow", memory.steps[column]);
  put("alive", describeAlive(memory, column));
}

// The plot is as high as what is allocated, so the room above the areas is idle memory.
function drawPlot(memory) {
  const { kinds, steps, peak, headline, caveats, length } = memory;
  const fullest = peakColumn(memory), tops = steps.map(() => 0), most = Math.max(peak, aliveBytes(memory, fullest), 1);
  const areas = kinds.map(([, color, sizes]) => {
    const outline = sizes.map((size, at) => `V${(100 - (100 * (tops[at] += size)) / most).toFixed(1)}H${at + 1}`);
    return svg("path", { d: `M0 100${outline.join("")}V100Z`, fill: color });
  });
  byId("plot").setAttribute("viewBox", `0 0 ${steps.length} 100`);
  put("plot", areas.reverse(), svg("path", { id: "peak-line", d: `M${fullest + 0.5} 0V100` }), svg("path", { id: "cursor" }));
  const space = (each) => choice(
    `${each.spaceName}: ${bytes(each.peak)}`, "Show this memory space", each === memory, () => showColumn(peakColumn(each), each),
  );
  put(
    "memory-heading",
    html("strong", {}, headline),
    kinds.map(([kind, color]) => html("span", {}, html("i", { style: `background: ${color}` }), kind)),
  );
  const along = (fullest + 0.5) / steps.length, text = `peak, ${bytes(aliveBytes(memory, fullest))} alive`;
  const style = along < 0.5 ? `margin-left: calc(${100 * along}% - 4px)` : `margin-left: auto; margin-right: calc(${100 - 100 * along}% - 4px)`;
  put("memory-axis", button(along < 0.5 ? `▲ ${text}` : `${text} ▲`, () => showColumn(fullest), { id: "peak", class: "link", style }));
  put(
    "memory-notes",
    data.memories.length > 1 && html("div", { id: "spaces", class: "switch" }, data.memories.map(space)),
    html("span", {}, [`The schedule has ${count(length, "step")}.`, ...caveats].join(" ")),
  );
}

function describeAlive(memory, column) {
  const { steps, kinds, peak } = memory, step = steps[column], running = placeAt(memory.places[column]);
  const found = memory.groups.flatMap(([kind, shape, origin, all]) => {
    const arrays = all.filter(([, first, last]) => first <= step && step <= last);
    const size = sum(arrays.map(([each]) => each));
    return arrays.length ? [{ swatch: kinds[kind][1], shape: strings[shape], origin: strings[origin], arrays, size }] : [];
  });
  const alive = aliveBytes(memory, column), when = column === peakColumn(memory) ? "the peak, step" : "step";
  return [
    html("h3", {}, `${bytes(alive)} alive at ${when} ${figure(step)}, `, button(running.instruction.name, () => goToPlace(running), { class: "link" })),
    peak > alive && html("p", { id: "idle" }, `${bytes(peak - alive)} more is allocated but idle`),
    paged(found.sort((a, b) => b.size - a.size), aliveRow),
  ];
}

// Like arrays share a row, which lists them all. It leads to the instruction on the row's Python
// line, and not to the loop or the copy that holds the array.
function aliveRow({ swatch, shape, origin, arrays, size }) {
  const origins = arrays.map(([, , , holder, ...made]) => ({ ...placeAt(made), holder: instructions[holder] }));
  const toRow = (each) => row(each.instruction.name, "", () => goToPlace(each), {
    below: present([scopeOf(each.instruction, each.callers), each.holder !== each.instruction && `held by ${each.holder.name}`]).join(", "),
  });
  const list = html("div", { class: "inner" });
  const click = () => {
    const hasMore = origins.length > 1 || origins[0].holder !== origins[0].instruction;
    list.replaceChildren(...(hasMore && !list.children.length ? paged(origins, toRow) : []));
    goToPlace(origins[0]);
  };
  const title = origins.length > 1 ? `${figure(origins.length)} × ${shape}` : shape;
  const below = origin || origins[0].instruction.name + (origins.length > 1 ? ", …" : "");
  return html("div", {}, row(title, bytes(size), click, { below, swatch }), list);
}

function pointAtPlot(event) {
  if (!event.buttons) return;
  const { left, width } = byId("plot").getBoundingClientRect(), columns = place.memory.steps.length;
  showColumn(clamp(Math.floor(((event.clientX - left) / width) * columns), 0, columns - 1));
}

function pressInPlot(event) {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!by) return;
  event.stopPropagation();
  showColumn(clamp(place.column + by, 0, place.memory.steps.length - 1));
}
