// The token that allows changes. It comes once in the address's fragment, and is then kept for this host and port.

export function token() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    localStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return localStorage.getItem("token") ?? "";
}

export function authorization() {
  return { Authorization: `Bearer ${encodeURIComponent(token())}` };
}

/** Say so if this browser may only look. */
export async function checkToken() {
  const isRight = token() !== "" && (await fetch("/call", { headers: authorization() })).ok;
  document.getElementById("view-only").hidden = isRight;
  document.body.classList.toggle("view-only", !isRight);
}
