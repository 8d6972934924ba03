// Requests to the console's server, under whatever path it is nested.

export const root = new URL('..', import.meta.url);

export class Refusal extends Error {
  constructor(response, message) {
    super(message ?? `the server answered ${response.status}`);
    this.status = response.status;
    this.wantsToken = response.headers.get('www-authenticate') === 'Bearer';
  }
}

async function send(url, options) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(20_000) });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response, body.error);
}

export async function get(path, query = {}) {
  const url = new URL(`api/${path}`, root);
  url.search = new URLSearchParams(query);
  return (await send(url)).json();
}

export function post(path, body = {}) {
  const headers = { 'content-type': 'application/json', 'x-pool-console': '1' };
  return send(new URL(path, root), { method: 'POST', headers, body: JSON.stringify(body) });
}
