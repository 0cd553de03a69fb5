// The token comes in the link's fragment, which no server sees, and is kept for this origin alone.

export function keepToken(token) {
  localStorage.setItem("token", token.trim());
}

export async function api(name, query = {}, options = {}) {
  const headers = { authorization: `Bearer ${encodeURI(localStorage.getItem("token") ?? "")}` };
  const response = await fetch(`api/${name}?${new URLSearchParams(query)}`, { headers, ...options }).catch(() => {
    throw new Error("the dashboard's server does not answer");
  });
  // The server is still fetching results from the grid.
  if (response.status === 202) return api(name, query, options);
  if (response.ok) return response.json();
  const text = await response.text();
  const isJson = response.headers.get("content-type") === "application/json";
  throw Object.assign(new Error(isJson ? JSON.parse(text).error : text), { status: response.status });
}

export const post = (name, query, body) => api(name, query, { method: "POST", body });
