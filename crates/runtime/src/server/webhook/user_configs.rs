//! Builds the webhook configurations that record the user in templates, and that protect users' jobs from each other.

use std::collections::BTreeSet;

use roadstead_api::keys;
use roadstead_client::merged;
use roadstead_controller::jobs::webhook::rules::TEMPLATE_KINDS;
use roadstead_model::cluster::Kind;
use serde_json::{Value, json};

use super::cel::{self, annotation, differs, label};
use super::children::known_kinds;
use super::configs::CREATE_OR_UPDATE;
use super::job_configs::{CREATE, JobWebhookConfigs, NAMESPACE_NAME, has, rules};
use super::{MUTATE_TEMPLATES, VALIDATE_OWNERSHIP};

const UPDATE_OR_DELETE: &[&str] = &["UPDATE", "DELETE"];

/// Matches a request from the controller of an owner whose own templates are annotated already.
fn is_from_template() -> String {
    cel::is_by_owners_operator("object", TEMPLATE_KINDS.iter().map(|(kind, _)| *kind))
}

/// Returns the optional path to each template of any kind.
fn template_paths() -> BTreeSet<String> {
    TEMPLATE_KINDS.iter().flat_map(|(_, paths)| *paths).map(|path| path.replace('/', ".?")).collect()
}

impl JobWebhookConfigs<'_> {
    /// Matches a template that newly asks to be queued, or whose user is set or changed.
    pub(super) fn for_templates(&self) -> impl Iterator<Item = Value> + use<> {
        let is_child = cel::is_by_owners_operator("object", known_kinds(self.scope));
        let concerns = template_paths().into_iter().map(|path| {
            let [user, queue, started] = [annotation(keys::USER), label(keys::QUEUE_NAME), annotation(keys::WORKLOAD)]
                .map(|field| format!("{path}.{field}"));
            // The children of a started job have to be created while the controller is down too.
            format!(
                "(oldObject == null ? object{user}.hasValue() || object{queue}.hasValue() && \
                 !(object{started}.hasValue() && {is_child}) \
                 : object{user} != oldObject{user} || object{queue}.hasValue() && !oldObject{queue}.hasValue())"
            )
        });
        let is_queued_job =
            format!("request.resource.resource == 'jobs' && object.{}.hasValue()", label(keys::QUEUE_NAME));
        let condition = format!(
            "!({is_queued_job}) && ({}) && !{}",
            Vec::from_iter(concerns).join(" || "),
            is_from_template()
        );
        let kinds = TEMPLATE_KINDS.map(|(kind, _)| kind);
        let labelled =
            self.hook("templates", MUTATE_TEMPLATES, rules(kinds, CREATE_OR_UPDATE), &[], &condition);
        let unlabelled = self.without_label().map(|namespaces| {
            let (rules, condition) =
                (rules(self.scope.unlabelled_parents(), CREATE), format!("!{}", is_from_template()));
            merged(self.hook("unlabelled-templates", MUTATE_TEMPLATES, rules, &[], &condition), namespaces)
        });
        [labelled].into_iter().chain(unlabelled)
    }

    /// Matches what people other than a job's own user do to the job, in the namespaces that have a protected queue.
    pub(super) fn for_ownership(&self) -> Vec<Value> {
        let namespaces = &self.scope.protected_namespaces;
        if namespaces.is_empty() {
            return Vec::new();
        }
        // The API server allows two authorisation checks in one expression, so some accounts are known by name.
        let is_person = format!(
            "!request.userInfo.username.startsWith('system:serviceaccount:kube-system:') \
             && request.userInfo.username != 'system:kube-controller-manager' \
             && !has(oldObject.metadata.deletionTimestamp) && request.userInfo.username != {} && !{}",
            json!(self.configs.user),
            cel::IS_BY_OWN_OPERATOR
        );
        let places = [String::new()].into_iter().chain(template_paths());
        let is_other = places.map(|path| {
            format!(
                "oldObject{path}.{}.orValue(request.userInfo.username) != request.userInfo.username",
                annotation(keys::USER)
            )
        });
        let changed =
            differs(&["spec", "metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences"]);
        let of_jobs = format!(
            "({}) && (object == null || {changed}) && {is_person}",
            Vec::from_iter(is_other).join(" || ")
        );
        let ends_pod =
            differs(&["spec.?activeDeadlineSeconds", "metadata.?labels", "metadata.?ownerReferences"]);
        let of_pods = format!(
            "(object == null || {ends_pod}) && {is_person} && !{}",
            cel::is_by_owners_operator("oldObject", known_kinds(self.scope))
        );
        let jobs =
            rules(self.scope.queued_kinds().chain([Kind::CRON_JOB, Kind::REPLICA_SET]), UPDATE_OR_DELETE);
        let hooks = [
            self.hook("owned-jobs", VALIDATE_OWNERSHIP, jobs, &[], &of_jobs),
            self.hook(
                "owned-pods",
                VALIDATE_OWNERSHIP,
                rules([Kind::POD], UPDATE_OR_DELETE),
                &[has(keys::POD_SET)],
                &of_pods,
            ),
        ];
        let selector =
            json!({"matchExpressions": [{"key": NAMESPACE_NAME, "operator": "In", "values": namespaces}]});
        hooks.map(|hook| merged(hook, json!({"namespaceSelector": selector}))).into()
    }
}
