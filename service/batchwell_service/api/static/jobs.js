// The jobs that the service has lately served.

import { byId, changed, count, element, table } from "./dom.js";
import { state } from "./state.js";

function rate({ samples_per_second: each, idle_seconds: idle }) {
  if (!each) return idle === null ? "" : "stopped";
  return each < 10 ? String(Number(each.toPrecision(2))) : count(Math.round(each));
}

export function drawJobs() {
  const rows = state.jobs.map((job) => [
    job.job,
    job.user ?? "",
    job.dataset,
    rate(job),
    job.waiting === null ? "" : `${Math.round(100 * job.waiting)}%`,
    job.idle_seconds === null ? "none yet" : `${job.idle_seconds} s ago`,
  ]);
  const instead = state.outage || !state.datasets ? "Not known while the service does not answer." : "None lately.";
  if (!changed("jobs", JSON.stringify(rows), instead)) return;
  const header = ["Job", "User", "Dataset", "Samples/s", "Waiting", "Last batch"];
  byId("jobs").replaceChildren(rows.length ? table(header, rows).firstChild : element("p", { className: "quiet" }, instead));
}
