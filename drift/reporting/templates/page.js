const wordsOf = (item) => {
  // Text node by text node, or one cell would run into the next. A picture's title is left out.
  const walker = document.createTreeWalker(item, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) {
    if (!walker.currentNode.parentElement.closest("svg")) texts.push(walker.currentNode.data);
  }
  return texts.join(" ").toLowerCase();
};

let items;
document.querySelector("nav input")?.addEventListener("input", (event) => {
  items ??= [...document.querySelectorAll(".item")].map((item) => [item, wordsOf(item)]);
  const wanted = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const [item, text] of items) item.hidden = !wanted.every((word) => text.includes(word));
  for (const more of document.querySelectorAll(".more:has(.item)")) {
    more.open = more.firstElementChild.hidden = wanted.length > 0;
  }
});
