// Sorts the tables and runs the sample browser. User-supplied text is only ever inserted as a text node.
"use strict";

const PAGE_SIZE = 8;
const MAX_VISIBLE_MODELS = 8;
const MAX_VISIBLE_REFERENCES = 5;
const MAX_ATTENTION_LEVEL = 9;
const MAX_MASK_ALPHA = 210;
const TIMELINE_HEIGHT = 18;
const TIMELINE_COLOR = "#f0e442";

const data = JSON.parse(document.getElementById("browser").textContent);
const controls = document.getElementById("controls");
const itemContainer = document.getElementById("items");
const moreButton = document.getElementById("more");
let pendingItems = []; // the matching items that are not rendered yet

function createElement(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

// Table sorting

function compareNumericCells(left, right) {
  return left.dataset.value - right.dataset.value;
}

function compareTextCells(left, right) {
  return left.textContent.localeCompare(right.textContent);
}

// Sort by the column of `heading`, or reverse that order. Numbers start descending, and empty cells go last.
function sortTable(heading) {
  const isNumeric = heading.classList.contains("number");
  let isDescending = isNumeric;
  if (heading.ariaSort) {
    isDescending = heading.ariaSort === "ascending";
  }
  for (const otherHeading of heading.parentElement.cells) {
    otherHeading.ariaSort = null;
  }
  heading.ariaSort = isDescending ? "descending" : "ascending";

  const body = heading.closest("table").tBodies[0];
  const cells = [];
  for (const row of body.rows) {
    const cell = row.cells[heading.cellIndex];
    if (cell.textContent) {
      cells.push(cell);
    }
  }
  const compareCells = isNumeric ? compareNumericCells : compareTextCells;
  if (isDescending) {
    cells.sort((left, right) => compareCells(right, left));
  } else {
    cells.sort(compareCells);
  }
  body.prepend(...cells.map((cell) => cell.parentElement));
}

// Attention maps. `levels` is a string with a digit from 0 to 9 for each grid cell or time step.

// Create a black canvas with one pixel per level, which is more transparent where the level is higher.
function createMask(levels, columnCount) {
  const pixels = new ImageData(columnCount, levels.length / columnCount);
  for (let index = 0; index < levels.length; index++) {
    const transparency = Math.sqrt(Number(levels[index]) / MAX_ATTENTION_LEVEL);
    pixels.data[4 * index + 3] = MAX_MASK_ALPHA * (1 - transparency);
  }
  const mask = createElement("canvas", { width: pixels.width, height: pixels.height });
  mask.getContext("2d").putImageData(pixels, 0, 0);
  return mask;
}

function drawTemporalAttention(canvas, levels) {
  const context = canvas.getContext("2d");
  const box = [0, canvas.height - TIMELINE_HEIGHT, canvas.width, TIMELINE_HEIGHT];
  context.imageSmoothingEnabled = false;
  context.fillStyle = TIMELINE_COLOR;
  context.fillRect(...box);
  context.drawImage(createMask(levels, levels.length), ...box);
}

// Draw the mask over each frame. `cropFraction` is the center crop's part of the shorter side, or null for no crop.
function drawSpatialAttention(canvas, levels, framesPerSide, cropFraction) {
  const mask = createMask(levels, Math.sqrt(levels.length));
  const frameWidth = canvas.width / framesPerSide;
  const frameHeight = canvas.height / framesPerSide;
  let cropWidth = frameWidth;
  let cropHeight = frameHeight;
  if (cropFraction) {
    cropWidth = cropFraction * Math.min(frameWidth, frameHeight);
    cropHeight = cropWidth;
  }

  const context = canvas.getContext("2d");
  context.fillRect(0, 0, canvas.width, canvas.height); // the area outside the crop stays black
  for (let row = 0; row < framesPerSide; row++) {
    for (let column = 0; column < framesPerSide; column++) {
      const left = column * frameWidth + (frameWidth - cropWidth) / 2;
      const top = row * frameHeight + (frameHeight - cropHeight) / 2;
      context.clearRect(left, top, cropWidth, cropHeight);
      context.drawImage(mask, left, top, cropWidth, cropHeight);
    }
  }
}

// Create the button for `word`, which overlays its attention map on `view` while it is hovered or focused.
function createWordButton(word, levels, layout, view) {
  const { item, image, canvas } = view;

  function showAttention() {
    canvas.width = image.naturalWidth; // also clears the canvas
    canvas.height = image.naturalHeight;
    if (layout.tokens === "time") {
      drawTemporalAttention(canvas, levels);
    } else {
      const framesPerSide = item.video ? 2 : 1;
      drawSpatialAttention(canvas, levels, framesPerSide, layout.crop);
    }
    canvas.hidden = false;
  }

  function hideAttention() {
    canvas.hidden = true;
  }

  const button = createElement("button", { className: "word" }, word);
  button.addEventListener("focus", showAttention);
  button.addEventListener("mouseenter", showAttention);
  button.addEventListener("blur", hideAttention);
  button.addEventListener("mouseleave", hideAttention);
  return button;
}

// Samples. A `view` is an item with its image (or an empty string) and the canvas that overlays the image.

function createCaptionCell(view, modelIndex) {
  const { name } = data.models[modelIndex];
  const cell = createElement("td", { className: "caption" });
  if (!Object.hasOwn(view.item.attention, name)) {
    cell.append(view.item.captions[modelIndex]);
    return cell;
  }
  for (const [word, levels] of view.item.attention[name]) {
    cell.append(createWordButton(word, levels, data.layouts[name], view), " ");
  }
  return cell;
}

function createCaptionTable(view, modelIndices) {
  const table = createElement("table", {});
  for (const modelIndex of modelIndices) {
    const { name, color } = data.models[modelIndex];
    const swatch = createElement("i", { style: `background: ${color}` });
    const nameCell = createElement("th", { scope: "row" }, swatch, name);
    const scoreCell = createElement("td", { className: "number" }, view.item.scores[modelIndex].toFixed(2));
    table.append(createElement("tr", {}, nameCell, createCaptionCell(view, modelIndex), scoreCell));
  }
  return table;
}

function createReferenceList(references) {
  const list = createElement("ul", { className: "quiet" });
  for (const reference of references) {
    list.append(createElement("li", {}, reference));
  }
  return list;
}

// Append the first `visibleCount` of `values` to `parent`, and the others in a collapsed element.
function appendCollapsible(parent, values, visibleCount, pluralNoun, renderValues) {
  parent.append(renderValues(values.slice(0, visibleCount)));
  const hiddenValues = values.slice(visibleCount);
  if (hiddenValues.length > 0) {
    const summary = createElement("summary", {}, `${hiddenValues.length} more ${pluralNoun}`);
    parent.append(createElement("details", {}, summary, renderValues(hiddenValues)));
  }
}

// Return the model indices, with the selected model first.
function listModelIndices() {
  const selectedIndex = Number(controls.model.value);
  const otherIndices = [...data.models.keys()].toSpliced(selectedIndex, 1);
  return [selectedIndex, ...otherIndices];
}

function createSample(item) {
  let image = "";
  if (item.thumbnail) {
    image = createElement("img", { src: `data:image/jpeg;base64,${item.thumbnail}`, alt: `The item ${item.id}` });
  }
  const canvas = createElement("canvas", { hidden: true });
  const figureCaption = createElement("figcaption", { className: "quiet" }, item.id);
  const figure = createElement("figure", {}, createElement("div", {}, image, canvas), figureCaption);

  const view = { item, image, canvas };
  const texts = createElement("div", {});
  const renderCaptions = (modelIndices) => createCaptionTable(view, modelIndices);
  appendCollapsible(texts, listModelIndices(), MAX_VISIBLE_MODELS, "models", renderCaptions);
  appendCollapsible(texts, item.references, MAX_VISIBLE_REFERENCES, "references", createReferenceList);
  return createElement("article", { className: "sample" }, figure, texts);
}

// Search and pagination

// Return the key of `item` for an ascending sort in the selected order.
function getSortKey(item) {
  switch (controls.order.value) {
    case "attention":
      return -Object.keys(item.attention).length;
    case "best":
      return -item.scores[controls.model.value];
    case "worst":
      return item.scores[controls.model.value];
    case "disagreement":
      return Math.min(...item.scores) - Math.max(...item.scores);
    default:
      return 0; // the sort is stable, so this keeps the order of the split
  }
}

function matchesQuery(item, query) {
  const texts = [item.id, ...item.captions, ...item.references];
  return texts.some((text) => text.toLowerCase().includes(query));
}

function formatMatchCount(matchCount) {
  if (data.items.length < data.total) {
    return `${matchCount} of the ${data.items.length} that fit in this page, out of ${data.total}`;
  }
  return `${matchCount} of ${data.total}`;
}

function showNextPage() {
  for (const item of pendingItems.splice(0, PAGE_SIZE)) {
    itemContainer.append(createSample(item));
  }
  moreButton.hidden = pendingItems.length === 0;
}

function updateSamples() {
  const query = controls.query.value.trim().toLowerCase();
  const matches = data.items.filter((item) => matchesQuery(item, query));
  const sortKeys = new Map();
  for (const item of matches) {
    sortKeys.set(item, getSortKey(item));
  }
  pendingItems = matches.sort((left, right) => sortKeys.get(left) - sortKeys.get(right));
  document.getElementById("count").textContent = formatMatchCount(matches.length);
  itemContainer.replaceChildren();
  showNextPage();
}

for (const button of document.querySelectorAll(".sortable thead button")) {
  button.addEventListener("click", () => sortTable(button.parentElement));
}
controls.addEventListener("input", updateSamples);
controls.addEventListener("submit", (event) => event.preventDefault());
moreButton.addEventListener("click", showNextPage);
updateSamples();
