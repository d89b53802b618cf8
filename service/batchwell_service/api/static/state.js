// All that the page knows. `update` changes it, and the whole page is then drawn from it again.

import { queryString } from "./service.js";

const addressQuery = () => Object.fromEntries(new URLSearchParams(location.search));

export const state = {
  query: addressQuery(), // `dataset`, and what /batch would be given
  health: null,
  datasets: null,
  jobs: [],
  outage: null, // the error of the last look at the service
  starting: null, // the dataset whose download has just been asked for
  sampleRow: null, // the sample whose draws are open
  adding: [], // the operations that Add has yet to put in
  notAdded: null, // why the last of them was not
  dropped: null, // a file of samples
};

const resources = [];
let draw = null;

export function update(changes = {}) {
  Object.assign(state, changes);
  draw();
}

export function start(drawPage) {
  draw = drawPage;
  window.onpopstate = () => update({ query: addressQuery(), sampleRow: null, notAdded: null });
  update();
}

export const filtered = (query, keep) => Object.fromEntries(Object.entries(query).filter(keep));

export function go(query) {
  const search = `?${queryString(filtered(query, ([, value]) => value))}`;
  if (search !== (location.search || "?")) history.pushState(null, "", search);
  window.onpopstate();
}

/**
 * Returns a function that gives `{ loading, value, error }` for its inputs, and loads them when they
 * change. An answer for other inputs is never given. With no inputs it loads nothing.
 */
export function resource(load) {
  const own = { key: null, outcome: {}, running: null };
  resources.push(own);
  return (...inputs) => {
    const key = JSON.stringify(inputs);
    if (key === own.key) return own.outcome;
    own.running?.abort();
    const { signal } = (own.running = new AbortController());
    const settle = (outcome) => {
      if (signal.aborted) return;
      own.outcome = outcome;
      update();
    };
    Object.assign(own, { key, outcome: { loading: inputs.length > 0 } });
    if (inputs.length) load(signal, ...inputs).then((value) => settle({ value }), (error) => settle({ error }));
    return own.outcome;
  };
}

export const errors = () => resources.map(({ outcome }) => outcome.error).filter(Boolean);
export const isLoading = () => resources.some(({ outcome }) => outcome.loading);

/** The service answers, so what failed for a passing reason is loaded again on the next draw. */
export function forgetPassingErrors() {
  for (const own of resources) if (own.outcome.error?.passes) own.key = null;
}
