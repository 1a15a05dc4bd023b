// The buttons that break things. The server has them only with the embedded fake.

import { byId } from "./dom.js";

export function countCut() {
  byId("cuts").textContent = String(Number(byId("cuts").textContent) + 1);
}

/** @param {"drop" | "cut" | "stats"} action */
async function control(action) {
  const res = await fetch(`/demo/${action}`, { method: "POST" }).catch(() => undefined);
  if (!res?.ok) return false;
  const { drops, recovered } = await res.json();
  byId("drops").textContent = drops;
  byId("recovered").textContent = recovered;
  return true;
}

byId("drop").onclick = () => control("drop");
byId("cut").onclick = () => control("cut");
control("stats").then((available) => {
  byId("controls").hidden = !available;
  if (available) setInterval(() => document.hidden || control("stats"), 1000);
});
