//! Copying as much of an engine as a forecast needs. The original waits for that, so it is kept small.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Engine;
use crate::Name;
use crate::backfill::Bookings;
use crate::catalog::Catalog;
use crate::event::Event;
use crate::holders::Holder;
use crate::layout::Layout;
use crate::lines::Head;
use crate::policy::Settings;
use crate::quota::NodeId;
use crate::room::Room;
use crate::slots::Slots;

/// How many waiting workloads are copied, from the fronts of all lines together.
const MOST_WAITING: usize = 5_000;
const FEWEST_OF_EACH_LINE: usize = 5;

pub struct Likeness {
    settings: Settings,
    catalog: Catalog,
    slots: Slots,
    bookings: Bookings,
    /// What is known of workers, of nodes and of recent usage.
    events: Vec<Event>,
    holders: Vec<Arc<Holder>>,
    waiting: Vec<Head>,
}

impl Engine {
    /// Whether anything waits in a ClusterQueue.
    pub fn has_waiting(&self) -> bool {
        self.layout.queues.keys().any(|queue| self.lines.waiting_in(queue) > 0)
    }

    pub(crate) fn likeness(&self) -> Likeness {
        let of_workers = self.room.clusters.iter().flat_map(|(name, cluster)| {
            [
                Event::Cluster(name.clone(), Some(cluster.spec.clone())),
                Event::Others(name.clone(), cluster.occupancy.others()),
            ]
        });
        let nodes = self.room.racks.nodes().map(|(name, node)| Event::Node(name.clone(), Some(node.clone())));
        let in_use = self.room.racks.others().map(|(name, used)| Event::NodeUse(name.clone(), used.clone()));
        let of_usage = self
            .recent
            .tracked()
            .filter_map(|id| Some(Event::RecentUsage(id.clone(), self.recent.sample(id)?.clone())));
        Likeness {
            settings: Settings { one_at_a_time: false, ..self.settings.clone() },
            catalog: self.catalog.clone(),
            slots: self.slots.clone(),
            bookings: self.bookings.clone(),
            events: of_workers.chain(nodes).chain(in_use).chain(of_usage).collect(),
            holders: self.holders.all().cloned().collect(),
            waiting: self.fronts_of_lines(),
        }
    }

    /// Short lines are copied whole, and long ones share what that leaves.
    fn fronts_of_lines(&self) -> Vec<Head> {
        let lengths = self.layout.queues.keys().map(|queue| (self.lines.waiting_in(queue), queue));
        let mut lines: Vec<_> = lengths.filter(|(length, _)| *length > 0).collect();
        lines.sort_unstable();
        let mut heads = Vec::new();
        for (index, (_, queue)) in lines.iter().enumerate() {
            let part = MOST_WAITING.saturating_sub(heads.len()) / (lines.len() - index);
            let front = self.lines.in_order(queue).take(part.max(FEWEST_OF_EACH_LINE));
            heads.extend(front.filter_map(|workload| self.lines.get(workload)));
        }
        heads
    }

    /// Those of its waiting workloads that a worker refuses in spite of its numbers, each with that worker.
    pub(crate) fn refusals(&self, Likeness { waiting, .. }: &Likeness) -> HashSet<(Name, Name)> {
        let of_each = self.room.clusters.iter().flat_map(|(name, cluster)| {
            let refused = waiting.iter().filter(|head| cluster.rations.belies_its_numbers(&head.shape));
            refused.map(|head| (head.rank.workload.clone(), name.clone()))
        });
        of_each.collect()
    }

    /// The root of each queue's tree, or `None` if that shares workers with others.
    pub(crate) fn rivalries(&self) -> HashMap<Name, Option<NodeId>> {
        let rivalry =
            |queue| self.layout.root_of(queue).filter(|root| !self.layout.sharing_room.contains(root));
        self.layout.queues.keys().map(|queue| (queue.clone(), rivalry(queue))).collect()
    }
}

impl Likeness {
    /// An engine that counts the holders, which are returned from the oldest on. It has yet to be told of
    /// those that wait.
    pub fn restore(self) -> (Engine, Vec<Arc<Holder>>, Vec<Head>) {
        let Self { settings, catalog, mut slots, bookings, events, mut holders, waiting } = self;
        let layout = Layout::build(&catalog, &mut slots);
        let mut engine = Engine { settings, catalog, slots, layout, bookings, ..Engine::default() };
        events.into_iter().for_each(|event| engine.apply(event));
        engine.room.racks.arrange(engine.layout.topologies());
        holders.sort_by(|one, other| {
            (one.tenure.reserved_at, &one.workload).cmp(&(other.tenure.reserved_at, &other.workload))
        });
        for holder in &holders {
            if let Some(queue) = engine.layout.queues.get(&holder.queue) {
                engine.layout.quota.charge(queue.node, &holder.footprint.usage);
            }
            engine.room.occupy(&holder.footprint);
            engine.holders.insert(holder.clone());
        }
        (engine, holders, waiting)
    }
}
