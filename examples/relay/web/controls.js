// The buttons that break things. The server has them only with the embedded fake.

import { set } from "./activity.js";
import { byId } from "./dom.js";

/** Returns whether the server has the controls, or undefined if it did not answer. @param {"drop" | "cut" | "stats"} action */
async function control(action) {
  const res = await fetch(`/demo/${action}`, { method: "POST", signal: AbortSignal.timeout(2000) }).catch(() => undefined);
  const stats = res?.ok ? await res.json().catch(() => undefined) : undefined;
  if (stats) for (const name of ["drops", "recovered", "cuts"]) byId(name).textContent = stats[name];
  byId("drop").ariaDisabled = String(!!stats?.down);
  set({ dropped: !!stats?.down });
  return res?.ok;
}

export function refreshControls() {
  if (!byId("controls").hidden) control("stats");
}

byId("drop").onclick = () => control("drop");
byId("cut").onclick = () => control("cut");
byId("controls").toggleAttribute("open", matchMedia("(min-width: 44rem)").matches);

/** One request at a time, since a browser has only six connections to give. */
async function poll() {
  const available = document.hidden && !byId("controls").hidden ? undefined : await control("stats");
  if (available) byId("controls").hidden = false;
  if (available !== false || !byId("controls").hidden) setTimeout(poll, 500);
}
poll();
