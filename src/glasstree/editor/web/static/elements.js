// Builds the page's elements. Strings become text nodes, so users' text is never parsed as HTML.

const getElement = (id) => document.getElementById(id);
const messages = JSON.parse(getElement("messages").textContent);

function buildElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

function buildChartElement(tagName, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Each cell is a string or an element. */
function fillTable(id, headings, rows) {
  const buildRow = (tagName, cells) => buildElement("tr", {}, ...cells.map((cell) => buildElement(tagName, {}, cell)));
  getElement(id).replaceChildren(
    buildElement("thead", {}, buildRow("th", headings)),
    buildElement("tbody", {}, ...rows.map((cells) => buildRow("td", cells))),
  );
}

function markCurrentRow(id, currentIndex) {
  for (const row of getElement(id).tBodies[0].rows) row.ariaCurrent = row.sectionRowIndex === currentIndex;
}

function fillList(id, texts) {
  getElement(id).replaceChildren(...texts.map((text) => buildElement("li", {}, text)));
}

/** The first option, `emptyText`, has the value "". Omit it to offer only `values`. */
function fillSelect(id, values, emptyText) {
  const options = values.map((value) => new Option(value, value));
  getElement(id).replaceChildren(...(emptyText ? [new Option(emptyText, "")] : []), ...options);
}

function onSubmit(id, handleSubmit) {
  getElement(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handleSubmit();
  });
}
