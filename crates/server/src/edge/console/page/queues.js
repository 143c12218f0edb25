// The pages about queues and their messages. Each fills `main`, and gives what refreshes it.

const pathOf = (queue) => `${queue.space}/${queue.queue}`;
const queueLink = (queue) => h("a", { href: `#/queue/${encodeURIComponent(pathOf(queue))}` }, pathOf(queue));
const queueBadges = (queue) => [
  queue.paused && badge("paused", "warn"),
  queue.high && badge("high", "warn"),
  queue.given_up > 0 && badge(`${count(queue.given_up)} failed`, "bad"),
  queue.damaged > 0 && badge(`${count(queue.damaged)} damaged`, "bad"),
];
const waitBadges = (queue, { waits }) =>
  waits.filter((wait) => wait.queue === pathOf(queue)).map((wait) => badge(`waits for ${wait.cause}`, "warn"));

function queuesPage(main) {
  const search = h("input", { type: "search", placeholder: "Find a queue", "aria-label": "Find a queue", input: refresh });
  const [tiles, list] = [h("div", { class: "tiles" }), h("div")];
  main.append(tiles, card([h("h1", {}, "Queues"), search], list));
  return async (status) => {
    const { queues, total, sums } = await ask("queues", { containing: search.value });
    show(tiles,
      tile("Messages", count(sums.depth)),
      tile("In per second", rate(sums.enqueued_per_second)),
      tile("Out per second", rate(sums.dequeued_per_second)),
      tile("Failed", count(sums.given_up), sums.given_up > 0),
      tile("In doubt", count(status.in_doubt), status.in_doubt > 0),
      status.possibly_delivered > 0 && tile("Possibly delivered", count(status.possibly_delivered), true),
      status.dropped_calls > 0 && tile("Dropped calls", count(status.dropped_calls), true));
    show(list, table(queues, [
      ["Queue", (queue) => [queueLink(queue), queueBadges(queue), waitBadges(queue, status)]],
      ["Last 5 minutes", (queue) => sparkline(queue.trend)],
      ["#Depth", (queue) => queue.depth],
      ["#Ready", (queue) => queue.ready],
      ["#Delayed", (queue) => queue.delayed],
      ["#Locked", (queue) => queue.locked],
      ["#Oldest", (queue) => age(queue.oldest_seconds)],
      ["#In/s", (queue) => rate(queue.enqueued_per_second)],
      ["#Out/s", (queue) => rate(queue.dequeued_per_second)],
    ], search.value ? "No queue has that in its name." : "There are no queues yet."),
    total > queues.length && remark(`The deepest ${queues.length} of ${count(total)}.`));
  };
}

async function replay(what, request) {
  if (!confirm(`Send ${what} back, with fresh tries?`)) return;
  const { done, gone, locked, damaged, without_origin, obstacle } = await order("replay", request);
  const left = locked + damaged + without_origin;
  notify([`Replayed ${counted(done, "message")}.`, left && `Left ${count(left)}.`, gone && `${count(gone)} had gone.`,
    obstacle && `Stopped early: ${obstacle}`].filter(Boolean).join(" "));
}

function messageView(queue, message, reload) {
  const facts = [
    `${age(message.age_seconds)} old`,
    `${message.type} of ${size(message.size)}`,
    message.priority !== 50 && `priority ${message.priority}`,
    (message.corrid ?? message.corrid_hex) && `corrid ${message.corrid ?? message.corrid_hex}`,
    message.group && `group ${message.group}`,
    message.holds_group && "which waits for it",
    message.unique_id && `unique id ${message.unique_id}`,
    message.state === "delayed" && `due ${message.not_before}`,
    message.expires_at && `expires ${message.expires_at}`,
    message.reply_queue && `reply to ${message.reply_queue}`,
    message.sender && `from ${message.sender}`,
  ];
  const where = message.failed_in ? ` in ${message.failed_in}` : message.failures ? ` ${counted(message.failures, "time")}` : "";
  const tone = { ready: "", damaged: "bad" }[message.state] ?? "warn";
  return h("article", { class: "message" },
    h("div", { class: "bar" }, h("span", {}, h("code", {}, message.id), badge(message.state, tone)),
      message.failed_in && button("Replay", () => replay("this message", { queue, id: message.id }).then(reload))),
    h("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    message.readable.headers && h("p", { class: "faint" }, message.readable.headers.join(" · ")),
    message.failure_reason != null && h("p", { class: "failure" }, `Failed${where}: ${message.failure_reason}`),
    message.readable.text && h("pre", { tabindex: 0 }, message.readable.text),
    message.cut && remark("Only the start is shown. ", h("code", {}, "atmiq browse --msgid"), " shows it all."));
}

// It is read only when asked, so that a message stays still while it is looked at.
function messageBrowser(queue) {
  let starts = [null];
  const list = h("div");
  const states = ["ready", "blocked", "delayed", "locked", "damaged"].map((name) => h("option", {}, name));
  const restart = () => { starts = [null]; return load(); };
  const state = h("select", { "aria-label": "State", change: () => attempt(restart) }, h("option", { value: "" }, "any state"), states);
  const filter = h("input", { type: "search", "aria-label": "Filter", placeholder: "region = 'north'", change: () => attempt(restart) });
  async function load() {
    const page = await ask("messages", { queue, state: state.value, filter: filter.value, after: starts.at(-1) });
    const turn = (change) => async () => { change(); await load(); list.parentNode.scrollIntoView(); };
    list.replaceChildren(
      ...page.messages.map((message) => messageView(queue, message, load)),
      h("div", { class: "message" }, h("div", { class: "bar" },
        remark(page.messages.length ? `Page ${starts.length}` : "No messages."),
        starts.length > 1 && button("Previous", turn(() => starts.pop())),
        page.next && button("Next", turn(() => starts.push(page.next))))));
  }
  attempt(load);
  return card([h("h2", {}, "Messages"), state, filter, button("Refresh", restart)], list);
}

function queuePage(main, queue) {
  const [live, settings] = [h("div", { class: "stack" }), h("div")];
  main.append(live, h("details", { class: "card" }, h("summary", {}, "Settings"), settings), messageBrowser(queue));
  return async (daemon) => {
    const { status, history, settings: all } = await ask("queue", { queue });
    const toggle = async () => {
      if (status.paused || confirm(`Stop deliveries from ${queue}?`)) await order("pause", { queue, paused: !status.paused });
    };
    show(live,
      h("div", { class: "bar" }, h("h1", {}, h("span", {}, queue), queueBadges(status), waitBadges(status, daemon)),
        button(status.paused ? "Resume" : "Pause", toggle)),
      h("div", { class: "tiles" },
        tile("Depth", count(status.depth)), tile("Ready", count(status.ready)), tile("Delayed", count(status.delayed)),
        status.blocked > 0 && tile("Blocked", count(status.blocked)), status.repeats > 0 && tile("Repeats", count(status.repeats)),
        tile("Locked", count(status.locked)), tile("Oldest", age(status.oldest_seconds)), tile("Size", size(status.bytes)),
        tile("Readers waiting", count(status.waiting))),
      h("div", { class: "pair" },
        chart("Depth", history, [["depth", "depth"]]),
        chart("Messages per second", history, [["in", "enqueued_per_second"], ["out", "dequeued_per_second"]])));
    show(settings, table(all, [
      ["Key", (setting) => h("code", {}, setting.key)],
      ["Value", (setting) => [h("span", {}, setting.value), setting.is_stored && badge("set by command")]],
    ]));
  };
}

function errorsPage(main) {
  return async () => {
    const { queues, total } = await ask("errors");
    const holder = ({ status, causes, examined }) => {
      const queue = pathOf(status);
      const replayCause = ({ failed_in, reason }) =>
        button("Replay", () => replay(`all that failed in ${failed_in} for this reason`, { queue, failed_in, reason }));
      return card(
        [h("h2", {}, queueLink(status), queueBadges(status)), button("Replay all", () => replay(`all that failed into ${queue}`, { queue }))],
        table(causes, [
          ["Failed in", (cause) => cause.failed_in],
          ["Why", (cause) => cause.reason],
          ["#Messages", (cause) => cause.count],
          ["#", replayCause],
        ], "Browse the queue to see them."),
        examined < status.given_up && remark(`Counted among the first ${count(examined)}.`));
    };
    show(main, h("h1", {}, "Error queues"), queues.map(holder),
      !total && remark("No queue has given up on a message."),
      total > queues.length && remark(`The first ${queues.length} of ${count(total)} queues.`));
  };
}
