//! Builds the webhook configurations for jobs, their children and their pods: which requests go to which webhook.
//!
//! While the controller is down, a running job has to keep creating its pods, and nothing may exceed its quota. So the
//! webhook that counts new pods fails open. Each request that could make an operator create more pods, or larger pods,
//! fails closed.

use std::collections::BTreeSet;

use roadstead_api::keys;
use roadstead_client::merged;
use roadstead_controller::jobs::{STATEFUL_SETS, Scope};
use roadstead_model::cluster::Kind;
use serde_json::{Value, json};

use super::cel::{self, annotation, differs, label};
use super::children::known_kinds;
use super::configs::{CREATE_OR_UPDATE, WebhookConfigs, rule};
use super::job_pods::{IMMUTABLE_ANNOTATIONS, IMMUTABLE_LABELS};
use super::{
    ALLOW, MUTATE, MUTATE_CHILD, MUTATE_JOB_POD, VALIDATE, VALIDATE_CHILD, VALIDATE_JOB_POD,
    VALIDATE_UNSUPPORTED,
};

pub(super) const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
pub(super) const CREATE: &[&str] = &["CREATE"];
const UPDATE: &[&str] = &["UPDATE"];
const DELETE: &[&str] = &["DELETE"];
/// How long the API server waits for a webhook that fails open.
const TIMEOUT_SECONDS: u8 = 5;

pub struct JobWebhookConfigs<'a> {
    pub configs: &'a WebhookConfigs,
    pub scope: &'a Scope,
    /// The namespaces that have a default LocalQueue, or are about to.
    pub with_default_queue: &'a BTreeSet<&'a String>,
}

pub(super) fn has(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

fn lacks(key: &str) -> Value {
    json!({"key": key, "operator": "DoesNotExist"})
}

pub(super) fn rules(kinds: impl IntoIterator<Item = Kind>, operations: &[&str]) -> Vec<Value> {
    kinds.into_iter().map(|kind| rule(kind, &[kind.plural], operations)).collect()
}

fn failing_open(hook: Value) -> Value {
    merged(hook, json!({"failurePolicy": "Ignore", "timeoutSeconds": TIMEOUT_SECONDS}))
}

impl JobWebhookConfigs<'_> {
    /// Returns the mutating webhooks in call order. Each is reinvoked if a later webhook changes the object.
    pub fn mutating(&self) -> Vec<Value> {
        let mut hooks = Vec::from_iter(self.for_queued(MUTATE));
        hooks.extend(self.for_kueue_stateful_set_pods());
        hooks.extend(self.for_unlabelled());
        hooks.extend(self.for_templates());
        hooks.extend(self.for_operator_writes());
        hooks.push(self.for_saved_manifests());
        let (pods, labels) = (rules([Kind::POD], CREATE), [has(keys::POD_SET)]);
        hooks.push(failing_open(self.hook("job-pods", MUTATE_JOB_POD, pods, &labels, "true")));
        hooks.into_iter().map(|hook| merged(hook, json!({"reinvocationPolicy": "IfNeeded"}))).collect()
    }

    pub fn validating(&self) -> Vec<Value> {
        let hooks = self.for_queued(VALIDATE).chain(self.for_edits_of_children()).chain(self.for_job_pods());
        hooks.chain([self.for_unsupported()]).chain(self.for_ownership()).collect()
    }

    pub(super) fn hook(
        &self,
        name: &str,
        path: &str,
        rules: Vec<Value>,
        labels: &[Value],
        condition: &str,
    ) -> Value {
        let selectors = json!({
            "objectSelector": {"matchExpressions": labels},
            "namespaceSelector": {"matchExpressions": [self.not_exempt()]},
        });
        merged(self.configs.hook(name, path, rules, condition), selectors)
    }

    /// Returns a webhook that only blocks deletions while the controller is down. The API server calls it again after
    /// it has set `deletionTimestamp`. That call must not match, because a failure would leave the object half deleted.
    fn delay_deletion(&self, name: &str, kinds: Vec<Kind>, labels: &[Value], condition: &str) -> Value {
        let condition = format!("!has(oldObject.metadata.deletionTimestamp) && {condition}");
        self.hook(name, ALLOW, rules(kinds, DELETE), labels, &condition)
    }

    fn not_exempt(&self) -> Value {
        json!({"key": NAMESPACE_NAME, "operator": "NotIn", "values": self.scope.exempt_namespaces})
    }

    fn for_queued(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let changed = differs(&["spec", "metadata.?labels", "metadata.?annotations"])
            + " || has(object.metadata.ownerReferences) \
               && object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences";
        let hook = |name, labels: &[Value]| {
            self.hook(name, path, rules(self.scope.queued_kinds(), CREATE_OR_UPDATE), labels, &changed)
        };
        let manages_all = self.scope.manage_jobs_without_queue_name;
        let managed = manages_all.then(|| hook("held-jobs", &[has(keys::MANAGED), lacks(keys::QUEUE_NAME)]));
        [hook("jobs", &[has(keys::QUEUE_NAME)])].into_iter().chain(managed)
    }

    /// Matches the new pods of StatefulSets that Kueue queued. Those pods have no label to select them by.
    fn for_kueue_stateful_set_pods(&self) -> Option<Value> {
        self.scope.parents.iter().find(|(kind, _)| *kind == Kind::STATEFUL_SET)?;
        let is_marked =
            format!("object.{}.orValue('') == {}", annotation(keys::SUSPENDING_PARENT), json!(STATEFUL_SETS));
        Some(self.hook("members", MUTATE, rules([Kind::POD], CREATE), &[lacks(keys::MANAGED)], &is_marked))
    }

    /// Returns the selector of the namespaces in which a job is queued without a label, if there are any.
    pub(super) fn without_label(&self) -> Option<Value> {
        let Scope { manage_jobs_without_queue_name: manages_all, namespace_selector: selector, .. } =
            self.scope;
        if !manages_all && self.with_default_queue.is_empty() {
            return None;
        }
        let mut tests = Vec::from_iter(selector.match_expressions.iter().map(|test| json!(test)));
        tests.push(self.not_exempt());
        if !manages_all {
            tests.push(json!({"key": NAMESPACE_NAME, "operator": "In", "values": self.with_default_queue}));
        }
        Some(json!({"namespaceSelector": {"matchLabels": selector.match_labels, "matchExpressions": tests}}))
    }

    /// Matches new jobs in the namespaces where a job is queued without a label. The pods of started jobs do not match,
    /// because the webhook for job pods counts them.
    fn for_unlabelled(&self) -> Option<Value> {
        let namespaces = self.without_label()?;
        let marks = [label(keys::POD_SET), annotation(keys::WORKLOAD), annotation(keys::ADMITTED_REQUESTS)];
        let condition = format!(
            // A Spark driver creates its executors, which name their application as a further owner.
            "!(request.resource.resource == 'pods' && {} && ({} \
             || object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'SparkApplication')))",
            marks.map(|mark| format!("object.{mark}.hasValue()")).join(" && "),
            cel::is_by_owners_operator("object", self.scope.kinds_with_children().chain([Kind::JOB])),
        );
        let rules = rules(self.scope.queued_kinds(), CREATE);
        let hook = self.hook("unlabelled-jobs", MUTATE, rules, &[lacks(keys::QUEUE_NAME)], &condition);
        Some(merged(hook, namespaces))
    }

    fn child_kinds(&self) -> impl Iterator<Item = Kind> {
        self.scope.kinds_with_children().chain([Kind::JOB, Kind::DEPLOYMENT, Kind::STATEFUL_SET])
    }

    /// Matches the children that operators create or resume. Only a new object's owner shows whether the object is part
    /// of a queued job. The owner may not be queued at all, so the first webhook fails open.
    fn for_operator_writes(&self) -> [Value; 3] {
        let owners = json!(Vec::from_iter(self.scope.kinds_with_children().map(|kind| kind.name)));
        let has_operator = cel::has_controller("object", &format!("o.kind in {owners}"));
        let unqueued = [lacks(keys::QUEUE_NAME)];
        let unmarked = [lacks(keys::QUEUE_NAME), lacks(keys::POD_SET)];
        let is_resumed = format!(
            "oldObject.spec.?suspend.orValue(false) && !object.spec.?suspend.orValue(false) \
             && object.spec.template.{}.hasValue()",
            annotation(keys::ADDED_AT_START)
        );
        let (new_children, new_jobs) = (rules(self.child_kinds(), CREATE), rules([Kind::JOB], CREATE));
        [
            failing_open(self.hook("children", MUTATE_CHILD, new_children, &unmarked, &has_operator)),
            self.hook("clean-up", MUTATE_CHILD, new_jobs, &[has(keys::POD_SET)], &has_operator),
            self.hook("resumed-children", MUTATE_CHILD, rules([Kind::JOB], UPDATE), &unqueued, &is_resumed),
        ]
    }

    /// Matches a manifest without a queue label that was saved from a started job, and still has its annotations.
    fn for_saved_manifests(&self) -> Value {
        let is_marked =
            |template: &str| format!("{template}.{}.hasValue()", annotation(keys::ADMITTED_REQUESTS));
        let templates = [
            "spec.?template",
            "spec.?headGroupSpec.?template",
            "spec.?rayClusterSpec.?headGroupSpec.?template",
            "spec.?rayClusterConfig.?headGroupSpec.?template",
        ];
        let condition = format!(
            "!{} && ({} || object.?spec.?replicatedJobs.orValue([]).exists(j, {}))",
            cel::has_controller("object", "true"),
            templates.map(|path| is_marked(&format!("object.?{path}"))).join(" || "),
            is_marked("j.?template.?spec.?template"),
        );
        let unqueued = [lacks(keys::QUEUE_NAME), lacks(keys::MANAGED)];
        self.hook("copies", MUTATE_CHILD, rules(self.child_kinds(), CREATE), &unqueued, &condition)
    }

    /// Matches edits and deletions of children. A child that was created under Kueue, or while the controller was down,
    /// has no child label, and is recognised by its template.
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
            cel::is_by_owners_operator("object", self.scope.kinds_with_children())
        );
        // The operator would recreate a deleted child, beside the old child's pods.
        let by_operator = cel::is_by_owners_operator("oldObject", self.scope.kinds_with_children());
        let deleted = format!("{was_child} && !{} && !{by_operator}", cel::IS_BY_OWN_OPERATOR);
        let marks = [label(keys::QUEUE_NAME), label(keys::MANAGED), annotation(keys::SUSPENDING_PARENT)];
        let unmarked = format!(
            "oldObject.spec.?template.{}.hasValue() && ({})",
            annotation(keys::SUSPENDING_PARENT),
            differs(&marks.map(|mark| format!("spec.?template.{mark}")))
        );
        let unqueued = [lacks(keys::QUEUE_NAME)];
        let labelled = [has(keys::CHILD)];
        let children = |operations| rules(self.child_kinds(), operations);
        [
            self.hook("children", VALIDATE_CHILD, children(UPDATE), &unqueued, &edited),
            self.hook("child-label", VALIDATE_CHILD, children(CREATE_OR_UPDATE), &labelled, &relabelled),
            self.delay_deletion("deleted-children", self.child_kinds().collect(), &unqueued, &deleted),
            self.hook("replica-sets", VALIDATE_CHILD, rules([Kind::REPLICA_SET], UPDATE), &[], &unmarked),
        ]
    }

    fn for_job_pods(&self) -> [Value; 4] {
        let marked = [has(keys::POD_SET)];
        let (is_gated, was_gated) = (cel::has_quota_gate("object"), cel::has_quota_gate("oldObject"));
        // The annotations say what was admitted only if an operator copied them from a template.
        let oversized = format!(
            "!{is_gated} && object.{}.hasValue() && ({} || !{})",
            annotation(keys::WORKLOAD),
            cel::may_be_oversized(&self.scope.excluded_resources),
            cel::is_by_owners_operator("object", known_kinds(self.scope)),
        );
        let mut marks = Vec::from(IMMUTABLE_ANNOTATIONS.map(annotation));
        marks.extend(IMMUTABLE_LABELS.map(label));
        // An operator replaces a pod that has lost its owner or a label of its selector, and leaves the pod running.
        let orphaned = "object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences || oldObject.metadata\
                        .?labels.orValue({}).exists(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k])";
        let edited = format!(
            "{} || {was_gated} && !{is_gated} || ({orphaned}) && !{}",
            differs(&marks),
            cel::IS_BY_OWN_OPERATOR
        );
        let is_queued = IMMUTABLE_LABELS.map(|key| format!("oldObject.{}.hasValue()", label(key)));
        let resizes = vec![rule(Kind::POD, &["pods/resize"], UPDATE)];
        [
            self.hook("oversized-pods", VALIDATE_JOB_POD, rules([Kind::POD], CREATE), &marked, &oversized),
            self.hook("job-pods", VALIDATE_JOB_POD, rules([Kind::POD], UPDATE), &marked, &edited),
            // The pod that replaces a gated one has to be gated too.
            self.delay_deletion("gated-pods", vec![Kind::POD], &marked, &was_gated),
            self.hook("resizing", VALIDATE, resizes, &[], &is_queued.join(" || ")),
        ]
    }

    /// Matches an object of an unsupported kind that is given the queue label. An object that has a controller inherits
    /// the label, and does not match, because its owner has been checked already.
    fn for_unsupported(&self) -> Value {
        let queue = label(keys::QUEUE_NAME);
        let passes_label_on = self.scope.unsupported().filter_map(|unsupported| {
            let resource = json!(unsupported.kind.plural);
            let template = unsupported.template()?.replace('/', ".?");
            Some(format!(
                " && !(request.resource.resource == {resource} && object{template}.{queue}.hasValue())"
            ))
        });
        let condition = format!(
            "object.{queue}.hasValue() && (oldObject == null || !oldObject.{queue}.hasValue()) && !{}{}",
            cel::has_controller("object", "true"),
            String::from_iter(passes_label_on),
        );
        let rules = rules(self.scope.unsupported().map(|unsupported| unsupported.kind), CREATE_OR_UPDATE);
        let hook =
            self.hook("unsupported", VALIDATE_UNSUPPORTED, rules, &[has(keys::QUEUE_NAME)], &condition);
        merged(hook, json!({"matchPolicy": "Exact"}))
    }
}
