// Keeps the view at the bottom, unless the reader has scrolled up.

import { byId } from "./dom.js";

const scroller = byId("scroller");
let following = true;
let lastTop = 0;

export function scrollToEnd() {
  following = true;
  scroller.scrollTo(0, scroller.scrollHeight);
}

/** Changes what is above the view, and leaves the view as it is. @param {() => void} change */
export function keepingPlace(change) {
  const fromEnd = scroller.scrollHeight - scroller.scrollTop;
  change();
  scroller.scrollTo(0, scroller.scrollHeight - fromEnd);
}

scroller.addEventListener("scroll", () => {
  if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40) following = true;
  else if (scroller.scrollTop < lastTop) following = false;
  lastTop = scroller.scrollTop;
});
const follower = new ResizeObserver(() => following && scrollToEnd());
for (const node of [scroller, ...scroller.children]) follower.observe(node);
