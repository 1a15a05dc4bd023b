// A small Markdown renderer. It builds elements and text nodes and never parses
// HTML, so nothing in its input can become markup. Images are left as text.

/**
 * @param {string} text
 * @returns {HTMLElement[]}
 */
export function renderMarkdown(text) {
  const lines = text.split(/\r?\n/);
  const blocks = [];
  /** Takes lines for as long as they pass. @param {(line: string) => boolean} test */
  const take = (test) => {
    const end = lines.findIndex((line) => !test(line));
    return lines.splice(0, end < 0 ? lines.length : end);
  };
  while (lines.length) {
    const line = lines[0];
    const kind = kindOf(line);
    const same = (/** @type {string} */ other) => kindOf(other) === kind;
    if (kind === "blank") {
      lines.shift();
    } else if (kind === "pre") {
      lines.shift();
      blocks.push(element("pre", [take((other) => !same(other)).join("\n")]));
      lines.shift();
    } else if (kind === "indented") {
      blocks.push(element("pre", [take((other) => markers[kind].test(other)).map((part) => strip(part, kind)).join("\n")]));
    } else if (kind === "hr" || kind === "heading") {
      lines.shift();
      blocks.push(kind === "hr" ? element("hr", []) : element(`h${line.indexOf(" ")}`, inline(strip(line, kind))));
    } else if (kind === "ul" || kind === "ol") {
      const list = element(kind, take(same).map((item) => element("li", inline(strip(item, kind)))));
      if (list instanceof HTMLOListElement) list.start = parseInt(line);
      blocks.push(list);
    } else if (kind === "table") {
      blocks.push(table(take(same)));
    } else {
      blocks.push(element(kind, inline(take(same).map((part) => strip(part, kind)).join("\n"))));
    }
  }
  for (const block of blocks) block.dir = "auto";
  return blocks;
}

/** @type {Record<string, RegExp>} */
const markers = {
  blank: /^\s*$/,
  pre: /^\s*```/,
  hr: /^(-{3,}|\*{3,})\s*$/,
  heading: /^#{1,6} /,
  ul: /^\s*[-*+] /,
  ol: /^\s*\d{1,9}[.)] /,
  blockquote: /^> ?/,
  table: /^\|/,
  indented: /^( {4}|\t)/,
  p: /^/,
};

/** @param {string} line */
const kindOf = (line) => Object.keys(markers).find((kind) => markers[kind].test(line)) ?? "p";

/** @type {(line: string, kind: string) => string} */
const strip = (line, kind) => line.replace(markers[kind], "");

/** @param {string[]} lines */
function table(lines) {
  const rows = lines.filter((line) => !/^[\s|:-]+$/.test(line));
  return element("table", rows.map((row, i) => {
    const cells = row.trim().replace(/^\||\|$/g, "").split("|");
    return element("tr", cells.map((cell) => element(i ? "td" : "th", inline(cell.trim()))));
  }));
}

/**
 * @param {string} text
 * @returns {(Node | string)[]}
 */
function inline(text) {
  const nodes = [];
  let from = 0;
  for (const match of text.matchAll(/`([^`]+)`|\*\*([^*]+)\*\*|\*([^*\s][^*]*)\*|(?<!!)\[([^[\]]+)\]\((https?:\/\/[^\s()]+)\)/g)) {
    const [whole, code, strong, emphasis, label, href] = match;
    nodes.push(text.slice(from, match.index));
    from = match.index + whole.length;
    if (code) nodes.push(element("code", [code]));
    else if (href) nodes.push(Object.assign(element("a", [label]), { href, target: "_blank", rel: "noopener noreferrer" }));
    else nodes.push(element(strong ? "strong" : "em", inline(strong ?? emphasis)));
  }
  return [...nodes, text.slice(from)];
}

/**
 * @param {string} tag
 * @param {(Node | string)[]} children
 */
function element(tag, children) {
  const node = document.createElement(tag);
  for (const child of children) node.append(child);
  return node;
}
