// Finding instructions by their name, text, scope or source line.

const search = { query: "", matches: null, cursor: -1 };

// Its operands and callees are left out, so that a name does not also find its users.
function wordsOf(each) {
  const isValue = each.what.startsWith("constant");
  const own = isValue ? each.text : each.text.replace(/ ([a-z][\w-]*)\([^)]*\)/, " $1");
  const text = own.replace(/\b(to_apply|calls|body|condition)=[^,]*/g, "");
  return (each.words ??= [text, each.what, scopeOf(each), lineOf(each), each.opName, each.stack].join(" ").toLowerCase());
}

// channel_id=12 does not find channel_id=120.
function testFor(word) {
  if (!/[=:]\d+$/.test(word)) return (text) => text.includes(word);
  return (text) => text.split(word).slice(1).some((rest) => !/^\d/.test(rest));
}

function find() {
  const query = byId("search").value.trim().toLowerCase().replace(/^%/, "");
  const tests = query.split(/\s+/).map(testFor);
  const ranks = [[], [], []];
  for (const each of query ? instructions : []) {
    if (!tests.every((test) => test(wordsOf(each)))) continue;
    const name = each.name.toLowerCase();
    ranks[name === query ? 0 : name.includes(query) || each.what.startsWith(query) ? 1 : 2].push(each);
  }
  Object.assign(search, { query, matches: query ? ranks.flat() : null, cursor: -1 });
  markMatches();
  showSidebar();
  byId("list").scrollTop = 0;
}

function goToMatch(at) {
  search.cursor = (at + search.matches.length) % search.matches.length;
  goTo(search.matches[search.cursor]);
  showSidebar();
  byId("list").querySelector('[aria-current="true"]').scrollIntoView({ block: "nearest" });
}

function describeMatches() {
  const { query, matches, cursor } = search;
  const toRow = (each, at) => row(each.name, "", () => goToMatch(at), { below: whereabouts(each), isCurrent: at === cursor });
  const isNamed = (each) => each.name.toLowerCase().includes(query);
  const layers = groups.filter((each) => each.kind === "scope" && each.group && isNamed(each));
  const title = cursor < 0 ? `${count(matches.length, "instruction")} found` : `${figure(cursor + 1)} of ${figure(matches.length)}`;
  return [
    section("Layers", layers, (each) => row(each.key, shareOf(each, place.coloring)[1], () => goTo(each)), 5),
    html("h3", { id: "found", role: "status" }, matches.length ? title : "No instruction matches"),
    paged(matches, toRow, PAGE * (Math.floor(Math.max(cursor, 0) / PAGE) + 1)),
    section("Computations", computations.filter(isNamed), computationRow),
  ];
}

function pressInSearch(event) {
  event.stopPropagation();
  if (event.key === "Enter" && search.matches?.length) {
    goToMatch(event.shiftKey ? Math.max(search.cursor, 0) - 1 : search.cursor + 1);
  }
  if (event.key === "Escape") endSearch();
}

function endSearch() {
  byId("search").value = "";
  find();
  byId("canvas").focus();
}
