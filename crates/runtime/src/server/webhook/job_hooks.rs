//! Which requests about jobs, their children and their pods go to the webhooks.
//!
//! With the controller down, a running job has to go on making its pods, and nothing may pass its quota. So the
//! webhook that counts new pods fails open, and each request that could lead an operator to make more pods, or
//! larger ones, fails closed.

use std::collections::BTreeSet;

use roadstead_api::keys;
use roadstead_controller::jobs::{STATEFUL_SETS, Scope};
use roadstead_model::cluster::Kind;
use serde_json::{Value, json};

use super::ancestry::known_kinds;
use super::cel::{self, annotation, differs, label};
use super::job_pods::{FIXED_ANNOTATIONS, FIXED_LABELS};
use super::registration::{CHANGES, Registration, rule};
use super::{
    ALLOW, MUTATE, MUTATE_CHILD, MUTATE_JOB_POD, VALIDATE, VALIDATE_CHILD, VALIDATE_JOB_POD,
    VALIDATE_UNSUPPORTED,
};

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
const CREATE: &[&str] = &["CREATE"];
const UPDATE: &[&str] = &["UPDATE"];
const DELETE: &[&str] = &["DELETE"];
/// How long the API server waits for a webhook that fails open.
const TIMEOUT_SECONDS: u8 = 5;

pub struct JobHooks<'a> {
    pub registration: &'a Registration,
    pub scope: &'a Scope,
    /// The namespaces that have a default queue, or are about to.
    pub defaults: &'a BTreeSet<&'a String>,
}

fn has(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

fn lacks(key: &str) -> Value {
    json!({"key": key, "operator": "DoesNotExist"})
}

fn rules(kinds: impl IntoIterator<Item = Kind>, operations: &[&str]) -> Vec<Value> {
    kinds.into_iter().map(|kind| rule(kind, &[kind.plural], operations)).collect()
}

fn with(mut hook: Value, changes: Value) -> Value {
    json_patch::merge(&mut hook, &changes);
    hook
}

fn failing_open(hook: Value) -> Value {
    with(hook, json!({"failurePolicy": "Ignore", "timeoutSeconds": TIMEOUT_SECONDS}))
}

impl JobHooks<'_> {
    /// In the order in which they are called. Each is called again if a later webhook changes the object.
    pub fn mutating(&self) -> Vec<Value> {
        let hooks =
            self.for_queued(MUTATE).chain(self.for_kueues_stateful_sets()).chain(self.for_unlabelled());
        let new_pods =
            self.hook("job-pods", MUTATE_JOB_POD, rules([Kind::POD], CREATE), &[has(keys::POD_SET)], "true");
        let hooks = hooks
            .chain(self.for_operators_writes())
            .chain([self.for_copies()])
            .chain([failing_open(new_pods)]);
        hooks.map(|hook| with(hook, json!({"reinvocationPolicy": "IfNeeded"}))).collect()
    }

    pub fn validating(&self) -> Vec<Value> {
        let hooks = self.for_queued(VALIDATE).chain(self.for_edits_of_children()).chain(self.for_job_pods());
        hooks.chain([self.for_unsupported()]).collect()
    }

    fn hook(&self, name: &str, path: &str, rules: Vec<Value>, labels: &[Value], matters: &str) -> Value {
        let selectors = json!({
            "objectSelector": {"matchExpressions": labels},
            "namespaceSelector": {"matchExpressions": [self.outside_the_exempt()]},
        });
        with(self.registration.hook(name, path, rules, matters), selectors)
    }

    /// Has a deletion wait until the controller answers. The API server asks again after it has marked the object,
    /// and a refusal then would leave the object half deleted.
    fn delay_deletion(
        &self,
        name: &str,
        kinds: impl IntoIterator<Item = Kind>,
        labels: &[Value],
        matters: &str,
    ) -> Value {
        let matters = format!("!has(oldObject.metadata.deletionTimestamp) && {matters}");
        self.hook(name, ALLOW, rules(kinds, DELETE), labels, &matters)
    }

    fn outside_the_exempt(&self) -> Value {
        json!({"key": NAMESPACE_NAME, "operator": "NotIn", "values": self.scope.exempt})
    }

    fn for_queued(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let changed = differs(&["spec", "metadata.?labels", "metadata.?annotations"])
            + " || has(object.metadata.ownerReferences) \
               && object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences";
        let hook = |name, labels: &[Value]| {
            self.hook(name, path, rules(self.scope.queued(), CHANGES), labels, &changed)
        };
        let held =
            self.scope.holds_all.then(|| hook("held-jobs", &[has(keys::MANAGED), lacks(keys::QUEUE_NAME)]));
        [hook("jobs", &[has(keys::QUEUE_NAME)])].into_iter().chain(held)
    }

    /// Their new pods have no label to be selected by.
    fn for_kueues_stateful_sets(&self) -> Option<Value> {
        self.scope.parents.iter().find(|(kind, _)| *kind == Kind::STATEFUL_SET)?;
        let is_marked =
            format!("object.{}.orValue('') == {}", annotation(keys::SUSPENDING_PARENT), json!(STATEFUL_SETS));
        Some(self.hook("members", MUTATE, rules([Kind::POD], CREATE), &[lacks(keys::MANAGED)], &is_marked))
    }

    /// In the namespaces whose jobs are queued without a label. The pods of started jobs are counted instead.
    fn for_unlabelled(&self) -> Option<Value> {
        let Scope { holds_all, selector, .. } = self.scope;
        (*holds_all || !self.defaults.is_empty()).then_some(())?;
        let named =
            (!holds_all).then(|| json!({"key": NAMESPACE_NAME, "operator": "In", "values": self.defaults}));
        let own = selector.match_expressions.iter().map(|test| json!(test));
        let tests = Vec::from_iter(own.chain([self.outside_the_exempt()]).chain(named));
        let marks = [label(keys::POD_SET), annotation(keys::WORKLOAD), annotation(keys::ADMITTED_REQUESTS)];
        let is_of_started_job = format!(
            "request.resource.resource == 'pods' && {} && {}",
            marks.map(|mark| format!("object.{mark}.hasValue()")).join(" && "),
            cel::is_by_owners_operator("object", self.scope.operated().chain([Kind::JOB])),
        );
        let (rules, matters) = (rules(self.scope.queued(), CREATE), format!("!({is_of_started_job})"));
        let hook = self.hook("unlabelled-jobs", MUTATE, rules, &[lacks(keys::QUEUE_NAME)], &matters);
        Some(with(
            hook,
            json!({"namespaceSelector": {"matchLabels": selector.match_labels, "matchExpressions": tests}}),
        ))
    }

    fn child_kinds(&self) -> impl Iterator<Item = Kind> {
        self.scope.operated().chain([Kind::JOB, Kind::DEPLOYMENT, Kind::STATEFUL_SET])
    }

    /// Only its owner tells whether a new object is part of a queued job. The owner may be outside the queue, so
    /// that webhook fails open.
    fn for_operators_writes(&self) -> [Value; 3] {
        let owners = json!(Vec::from_iter(self.scope.operated().map(|kind| kind.name)));
        let is_operated = cel::has_controller("object", &format!("o.kind in {owners}"));
        let (unqueued, unmarked) =
            ([lacks(keys::QUEUE_NAME)], [lacks(keys::QUEUE_NAME), lacks(keys::POD_SET)]);
        let is_resumed = format!(
            "oldObject.spec.?suspend.orValue(false) && !object.spec.?suspend.orValue(false) \
             && object.spec.template.{}.hasValue()",
            annotation(keys::ADDED_AT_START)
        );
        [
            failing_open(self.hook(
                "children",
                MUTATE_CHILD,
                rules(self.child_kinds(), CREATE),
                &unmarked,
                &is_operated,
            )),
            self.hook(
                "clean-up",
                MUTATE_CHILD,
                rules([Kind::JOB], CREATE),
                &[has(keys::POD_SET)],
                &is_operated,
            ),
            self.hook("resumed-children", MUTATE_CHILD, rules([Kind::JOB], UPDATE), &unqueued, &is_resumed),
        ]
    }

    /// A manifest that was saved from a started job, and has lost its queue label, still has that job's marks.
    fn for_copies(&self) -> Value {
        let is_marked =
            |template: &str| format!("{template}.{}.hasValue()", annotation(keys::ADMITTED_REQUESTS));
        let heads = [
            "spec.?template",
            "spec.?headGroupSpec.?template",
            "spec.?rayClusterSpec.?headGroupSpec.?template",
        ];
        let matters = format!(
            "!{} && ({} || object.?spec.?replicatedJobs.orValue([]).exists(j, {}))",
            cel::has_controller("object", "true"),
            heads.map(|it| is_marked(&format!("object.?{it}"))).join(" || "),
            is_marked("j.?template.?spec.?template"),
        );
        let unqueued = [lacks(keys::QUEUE_NAME), lacks(keys::MANAGED)];
        self.hook("copies", MUTATE_CHILD, rules(self.child_kinds(), CREATE), &unqueued, &matters)
    }

    /// A child that was made while no controller answered, or under Kueue, is known by its template.
    fn for_edits_of_children(&self) -> [Value; 4] {
        let marked = ["spec.?template", "spec.?headGroupSpec.?template"]
            .map(|template| format!("oldObject.?{template}.{}.hasValue()", label(keys::POD_SET)));
        let was_child = format!(
            "(oldObject.{}.hasValue() || {} && ({}))",
            label(keys::CHILD),
            cel::has_controller("oldObject", "true"),
            marked.join(" || ")
        );
        let edited = format!("{was_child} && object.?spec != oldObject.?spec");
        let relabelled = format!(
            "({}) && !{}",
            differs(&[label(keys::CHILD)]),
            cel::is_by_owners_operator("object", self.scope.operated())
        );
        // The operator would make the child again, beside the pods of the old one.
        let by_operator = cel::is_by_owners_operator("oldObject", self.scope.operated());
        let deleted = format!("{was_child} && !{} && !{by_operator}", cel::IS_BY_OWN_OPERATOR);
        let marks = [label(keys::QUEUE_NAME), label(keys::MANAGED), annotation(keys::SUSPENDING_PARENT)];
        let unmarked = format!(
            "oldObject.spec.?template.{}.hasValue() && ({})",
            annotation(keys::SUSPENDING_PARENT),
            differs(&marks.map(|mark| format!("spec.?template.{mark}")))
        );
        let unqueued = [lacks(keys::QUEUE_NAME)];
        [
            self.hook("children", VALIDATE_CHILD, rules(self.child_kinds(), UPDATE), &unqueued, &edited),
            self.hook(
                "child-label",
                VALIDATE_CHILD,
                rules(self.child_kinds(), CHANGES),
                &[has(keys::CHILD)],
                &relabelled,
            ),
            self.delay_deletion("deleted-children", self.child_kinds(), &unqueued, &deleted),
            self.hook("replica-sets", VALIDATE_CHILD, rules([Kind::REPLICA_SET], UPDATE), &[], &unmarked),
        ]
    }

    fn for_job_pods(&self) -> [Value; 4] {
        let (marked, is_gated, was_gated) =
            ([has(keys::POD_SET)], cel::has_quota_gate("object"), cel::has_quota_gate("oldObject"));
        // Only the marks that an operator has copied from a template say what was admitted.
        let oversized = format!(
            "!{is_gated} && object.{}.hasValue() && ({} || !{})",
            annotation(keys::WORKLOAD),
            cel::may_be_oversized(&self.scope.excluded_resources),
            cel::is_by_owners_operator("object", known_kinds(self.scope)),
        );
        let marks =
            Vec::from_iter(FIXED_ANNOTATIONS.map(annotation).into_iter().chain(FIXED_LABELS.map(label)));
        // An operator replaces a pod that has lost its owner or a label of its selector, and leaves the pod running.
        let released = "object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences || oldObject.metadata\
                        .?labels.orValue({}).exists(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k])";
        let edited = format!(
            "{} || {was_gated} && !{is_gated} || ({released}) && !{}",
            differs(&marks),
            cel::IS_BY_OWN_OPERATOR
        );
        let is_queued = FIXED_LABELS.map(|key| format!("oldObject.{}.hasValue()", label(key)));
        [
            self.hook("oversized-pods", VALIDATE_JOB_POD, rules([Kind::POD], CREATE), &marked, &oversized),
            self.hook("job-pods", VALIDATE_JOB_POD, rules([Kind::POD], UPDATE), &marked, &edited),
            // The pod that replaces a gated one has to be gated too.
            self.delay_deletion("gated-pods", [Kind::POD], &marked, &was_gated),
            self.hook(
                "resizing",
                VALIDATE,
                vec![rule(Kind::POD, &["pods/resize"], UPDATE)],
                &[],
                &is_queued.join(" || "),
            ),
        ]
    }

    /// An object that has a controller inherits the label, and whatever made it has been judged already.
    fn for_unsupported(&self) -> Value {
        let queue = label(keys::QUEUE_NAME);
        let passes_label_on = self.scope.unsupported().filter_map(|it| {
            let (resource, template) = (json!(it.kind.plural), it.template()?.replace('/', ".?"));
            Some(format!(
                " && !(request.resource.resource == {resource} && object{template}.{queue}.hasValue())"
            ))
        });
        let matters = format!(
            "object.{queue}.hasValue() && (oldObject == null || !oldObject.{queue}.hasValue()) && !{}{}",
            cel::has_controller("object", "true"),
            String::from_iter(passes_label_on),
        );
        let rules = rules(self.scope.unsupported().map(|it| it.kind), CHANGES);
        let hook = self.hook("unsupported", VALIDATE_UNSUPPORTED, rules, &[has(keys::QUEUE_NAME)], &matters);
        with(hook, json!({"matchPolicy": "Exact"}))
    }
}
