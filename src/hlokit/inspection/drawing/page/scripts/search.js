// Finding layers by their name, and instructions by their name, text, scope or source line.

const search = { query: "", matches: null, cursor: -1, spots: null };

const wordsIn = (query) => query.toLowerCase().split(/\s+/).map((word) => word.replace(/^%|,$/g, "")).filter(Boolean);

// An instruction of a shared computation is found once for each scope that it has.
function spotsOf(each) {
  const { visits: all, isTrivial } = each.computation;
  const isValue = each.what.startsWith("constant");
  // Its operands and callees are left out, so that a name does not also find its users.
  const own = isValue ? each.text : each.text.replace(/ ([a-z][\w-]*)\([^)]*\)/, " $1");
  const text = own.replace(/\b(to_apply|calls|body|condition)=[^,]*/g, "");
  const inferred = data.overview?.remark && layerOf(each)?.key;
  return (all.length > 1 && !isTrivial ? all : [all[0]]).map((visit) => {
    const said = visit ? [visit.scopes, visit.lines, visit.stacks].map((ids) => strings[ids[each.at]]) : [];
    return { box: each, visit: all.length > 1 ? visit : null, words: present([text, each.what, each.opName, inferred, said]).join(" ").toLowerCase() };
  });
}

// channel_id=12 does not find channel_id=120.
function testFor(word) {
  if (!/[=:]\d+$/.test(word)) return (text) => text.includes(word);
  return (text) => text.split(word).slice(1).some((rest) => !/^\d/.test(rest));
}

// Each word must be in its path, and one of them in its own name.
function layersFor(query, fits) {
  const words = wordsIn(query.replaceAll("/", " "));
  const has = (text, word) => wordsIn(text.replaceAll("/", " ")).some((name) => fits(name, word));
  return groups.filter(({ kind, key, name }) => (
    key && kind !== "rest" && words.every((word) => has(key, word)) && words.some((word) => has(name, word))
  ));
}

function matchesFor(query) {
  search.spots ??= instructions.flatMap(spotsOf);
  const layers = layersFor(query, (name, word) => name === word).map((box) => ({ box }));
  const tests = wordsIn(query).map(testFor), ranks = [[], layers, [], []];
  for (const spot of search.spots.filter(({ words }) => tests.every((test) => test(words)))) {
    const name = spot.box.name.toLowerCase();
    ranks[name === query ? 0 : name.includes(query) || spot.box.what.startsWith(query) ? 2 : 3].push(spot);
  }
  const found = ranks.flat();
  return found.length ? found : layersFor(query, (name, word) => name.includes(word)).map((box) => ({ box }));
}

function find() {
  const typed = byId("search").value.trim();
  // Of a line that was pasted from a dump, only the name is sure to be written as it is here.
  const pasted = /^(?:\d+[:\s]\s*)?(?:ROOT\s+)?%?([\w.-]+)\s+=\s/.exec(typed)?.[1];
  const query = wordsIn(pasted ?? typed).join(" ");
  const found = query ? matchesFor(query) : null, exact = found?.filter(({ box }) => box.name === pasted);
  Object.assign(search, { query, matches: exact?.length ? exact : found, cursor: -1 });
  markMatches();
  showSidebar();
  byId("list").scrollTop = 0;
}

// The drawing takes the focus, so that the arrow keys go on from the match.
function goToMatch(at) {
  search.cursor = (at + search.matches.length) % search.matches.length;
  const { box, visit } = search.matches[search.cursor];
  goTo(box, visit ? pathOf(visit) : undefined);
  showSidebar();
  byId("list").querySelector('[aria-current="true"]').scrollIntoView({ block: "nearest" });
  byId("canvas").focus();
}

function nextMatch(by) {
  if (search.matches?.length) goToMatch(by < 0 ? Math.max(search.cursor, 0) - 1 : search.cursor + 1);
}

function describeMatches() {
  const { query, matches, cursor } = search;
  const toRow = ({ box, visit }, at) => row(box.name, box.isGroup ? "layer" : "", () => goToMatch(at), {
    below: box.isGroup ? box.key : whereabouts(box, visit ? pathOf(visit) : []), isCurrent: at === cursor,
  });
  const listed = new Set(matches.map(({ box }) => box));
  const layers = layersFor(query, (name, word) => name.includes(word)).filter((each) => !listed.has(each));
  const title = `${cursor < 0 ? "" : `${figure(cursor + 1)} of `}${figure(matches.length)}${cursor < 0 ? " found" : ""}`;
  return [
    section("Layers with like names", layers, (each) => row(each.key, measureOf(each).text, () => goTo(each)), 3),
    html("h3", { id: "found", role: "status" }, matches.length ? title : "Nothing matches"),
    paged(matches, toRow, PAGE * (Math.floor(Math.max(cursor, 0) / PAGE) + 1)),
    section("Computations", computations.filter((each) => each.name.toLowerCase().includes(query)), computationRow),
  ];
}

function pressInSearch(event) {
  if (event.key === "Enter") nextMatch(event.shiftKey ? -1 : 1);
  if (event.key === "Escape") endSearch();
}

function endSearch() {
  byId("search").value = "";
  find();
  byId("canvas").focus();
}
