// The pages that only list things.

const section = (title, ...parts) => card(h("h2", {}, title), parts);
const lines = (texts) => (texts.length ? texts.map((text) => h("div", {}, text)) : "–");
const command = (text) => h("code", {}, text);

function transactionsPage(main) {
  const isOpen = (transaction) => ["active", "idle", "rolled-back"].includes(transaction.state);
  const columns = [
    ["Transaction", (t) => [h("code", {}, t.id), t.xid && h("div", { class: "faint" }, "XID ", h("code", {}, t.xid))]],
    ["State", (t) => badge(t.state, isOpen(t) ? "" : "warn")],
    ["#Age", (t) => age(t.age_seconds)],
    ["Owner", (t) => t.owner],
    ["Holds", (t) => lines([
      ...t.holds.map((held) => `${held.queue} +${held.enqueued} −${held.dequeued}`),
      ...(t.publishes ? [counted(t.publishes, "publication")] : []),
      ...t.participants.map((branch) => `${branch.resource}: ${branch.state}`),
    ])],
  ];
  const release = async ({ id }) => {
    if (!confirm("Let its messages appear now? Their readers may not find its rows in the database.")) return;
    await order("release", { transaction: id });
    notify("Released.");
  };
  const isWithholding = (t) => ["committing", "mixed"].includes(t.state) && (t.holds.length > 0 || t.publishes > 0);
  const action = ["#", (t) => isWithholding(t) && button("Release", () => release(t))];
  return async () => {
    const all = await ask("transactions");
    const inDoubt = all.filter((transaction) => !isOpen(transaction));
    show(main, h("h1", {}, "Transactions"),
      section("In doubt, or not finished", table(inDoubt, [...columns, action], "None."),
        inDoubt.length > 0 && remark("If its coordinator is gone for good, settle one with ",
          command("atmiq tx commit ID"), " or ", command("atmiq tx rollback ID"), ".")),
      section("Open", table(all.filter(isOpen), columns, "None.")));
  };
}

function topicsPage(main) {
  return async () => {
    const { topics, subscriptions } = await ask("topics");
    subscriptions.sort((a, b) => b.lag - a.lag);
    show(main, h("h1", {}, "Topics"),
      section("Subscribers", table(subscriptions, [
        ["Name", (s) => [h("span", {}, s.name), badge(s.kind)]],
        ["From", (s) => s.source || "–"],
        ["To", (s) => s.target],
        ["#Lag", (s) => count(s.lag) + (s.lag_is_more ? "+" : "")],
        ["#Behind by", (s) => age(s.lag ? s.lag_seconds : null)],
      ], "Nobody is subscribed.")),
      section("Topics", table(topics, [
        ["Topic", (topic) => [h("span", {}, topic.topic), topic.keyed && badge("keyed")]],
        ["#Retained", (topic) => size(topic.bytes)],
        ["#Quiet for", (topic) => age(topic.idle_seconds)],
      ], "Nothing has been published.")));
  };
}

function sequencersPage(main) {
  const missing = ({ first_missing: first, last_missing: last }) => (first == null ? "–" : first === last ? `${first}` : `${first} to ${last}`);
  const view = (sequencer) => card(
    [h("h2", {}, h("span", {}, sequencer.name), sequencer.obstacle && badge("held up", "bad")),
      remark(`${count(sequencer.total)} accepted · ${count(sequencer.duplicated)} duplicated · ${count(sequencer.expired)} expired · `,
        `${count(sequencer.out_of_sequence)} out of sequence · ${count(sequencer.reused)} reused · ${counted(sequencer.streams, "stream")}`)],
    sequencer.obstacle && h("p", { class: "failure" }, sequencer.obstacle),
    table(sequencer.gaps, [
      ["Stream", (gap) => [h("span", {}, gap.stream), gap.thread !== "main" && badge(gap.thread)]],
      ["#Missing", missing],
      ["#Held", (gap) => gap.held],
      ["Waiting since", (gap) => gap.waiting_since ?? "–"],
      ["Wait ends", (gap) => gap.deadline ?? "never"],
    ], "No stream is waiting."),
    sequencer.gaps.length > 0 && remark("Give up a gap with ", command("atmiq sequencer skip NAME STREAM"), "."));
  return async () => {
    const all = await ask("sequencers");
    show(main, h("h1", {}, "Sequencers"), all.map(view), !all.length && remark("None is configured."));
  };
}

function clientsPage(main) {
  return async () => {
    const { services, clients } = await ask("clients");
    show(main, h("h1", {}, "Clients"),
      section("Services", table(services, [
        ["Service", (s) => [h("span", {}, s.service), !s.servers && badge("no server", "bad")]],
        ["Fed by", (s) => lines(s.queues)],
        ["#Servers", (s) => s.servers],
        ["#Busy", (s) => s.busy],
        ["#Calls queued", (s) => s.queued],
      ], "No service is offered.")),
      section("Attached", table(clients, [
        ["Client", (client) => client.client],
        ["Waits on", (client) => lines(client.waits_on)],
        ["#Connected", (client) => age(client.connected_seconds)],
        ["#Idle", (client) => age(client.idle_seconds)],
        ["#Requests", (client) => client.requests],
        ["#Transactions", (client) => client.transactions],
      ])));
  };
}
