//! Query jobs. A statement runs while its request waits; its result is then kept for paging.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::Service;
use super::error::{ApiResult, Reason, invalid};
use super::faults::Fault;
use super::resources::millis;
use super::rest::{RestRequest, not_implemented};
use super::sql::{self, Defaults, Outcome};

const KEPT_JOBS: usize = 1000;
const KEPT_BYTES: usize = 256 << 20;

struct Job {
    project: String,
    id: String,
    location: String,
    configuration: Json,
    time: i64,
    outcome: ApiResult<Outcome>,
    bytes: usize,
}

/// Recent jobs, oldest first.
#[derive(Default)]
pub(super) struct Jobs(VecDeque<Arc<Job>>);

impl Jobs {
    fn find(&self, project: &str, id: &str) -> ApiResult<Arc<Job>> {
        let job = self.0.iter().find(|job| job.project == project && job.id == id);
        job.cloned()
            .ok_or_else(|| Reason::NotFound.because(format!("Not found: Job {project}:{id}")))
    }

    fn run(
        &mut self,
        service: &Service,
        project: &str,
        id: String,
        location: &Json,
        configuration: Json,
    ) -> ApiResult<Arc<Job>> {
        let query = &configuration["query"];
        let statement = query["query"]
            .as_str()
            .ok_or_else(|| invalid("Required parameter is missing: query"))?;
        if query["useLegacySql"] != false {
            return Err(Reason::InvalidQuery.because("useLegacySql defaults to true, and the sandbox does not implement legacy SQL; set it to false"));
        }
        let is_used =
            |value: &Json| !matches!(value, Json::Null | Json::Bool(false)) && *value != json!([]);
        let options =
            ["dryRun", "queryParameters", "destinationTable", "tableDefinitions", "createSession"];
        if let Some(option) = options
            .iter()
            .find(|option| is_used(&query[**option]) || is_used(&configuration[**option]))
        {
            return Err(not_implemented(format_args!("{option} for queries")));
        }
        let defaults = Defaults {
            project: query["defaultDataset"]["projectId"].as_str().unwrap_or(project),
            dataset: query["defaultDataset"]["datasetId"].as_str(),
        };
        let outcome = sql::run(&mut service.warehouse.lock(), defaults, statement);
        let job = Arc::new(Job {
            project: project.into(),
            id,
            location: location.as_str().unwrap_or("US").into(),
            time: service.clock.now().timestamp_micros(),
            bytes: outcome.iter().flat_map(|outcome| &outcome.rows).map(Vec::len).sum(),
            outcome,
            configuration,
        });
        while self.0.len() >= KEPT_JOBS
            || self.0.iter().map(|job| job.bytes).sum::<usize>() > KEPT_BYTES
        {
            self.0.pop_front();
        }
        self.0.push_back(job.clone());
        Ok(job)
    }
}

fn job_id(sent: &Json) -> String {
    sent.as_str().map_or_else(|| format!("job_{:032x}", rand::random::<u128>()), Into::into)
}

/// `jobs.query`. A repeat of a request's `requestId` does not run it again.
pub(super) fn query(service: &Service, request: &RestRequest) -> ApiResult<Json> {
    let RestRequest { project, body, .. } = request;
    let id = job_id(&body["requestId"]);
    let mut jobs = service.jobs.lock();
    let job = match jobs.find(project, &id) {
        Ok(job) if job.outcome.is_ok() => job,
        _ => {
            jobs.0.retain(|job| job.project != *project || job.id != id);
            jobs.run(service, project, id, &body["location"], json!({"query": body}))?
        }
    };
    drop(jobs);
    job.results(service, request)
}

/// `jobs.getQueryResults`.
pub(super) fn query_results(service: &Service, request: &RestRequest, id: &str) -> ApiResult<Json> {
    let job = service.jobs.lock().find(&request.project, id)?;
    job.results(service, request)
}

/// `jobs.insert`. A statement's failure is part of the job, not of this request.
pub(super) fn insert(service: &Service, request: &RestRequest) -> ApiResult<Json> {
    let RestRequest { project, body, .. } = request;
    if body["configuration"]["query"].is_null() {
        return Err(not_implemented("load, copy and extract jobs"));
    }
    let id = job_id(&body["jobReference"]["jobId"]);
    let mut jobs = service.jobs.lock();
    if jobs.find(project, &id).is_ok() {
        return Err(Reason::Duplicate.because(format!("Already Exists: Job {project}:{id}")));
    }
    Ok(jobs
        .run(
            service,
            project,
            id,
            &body["jobReference"]["location"],
            body["configuration"].clone(),
        )?
        .resource())
}

/// `jobs.get`.
pub(super) fn get(service: &Service, request: &RestRequest, id: &str) -> ApiResult<Json> {
    Ok(service.jobs.lock().find(&request.project, id)?.resource())
}

impl Job {
    fn reference(&self) -> Json {
        json!({"projectId": self.project, "jobId": self.id, "location": self.location})
    }

    fn resource(&self) -> Json {
        let time = millis(self.time);
        let mut resource = json!({
            "kind": "bigquery#job",
            "id": format!("{}:{}.{}", self.project, self.location, self.id),
            "jobReference": self.reference(),
            "configuration": self.configuration,
            "status": {"state": "DONE"},
            "statistics": {"creationTime": time, "startTime": time, "endTime": time},
        });
        match &self.outcome {
            Ok(outcome) => resource["statistics"]["query"] = summary(outcome),
            Err(error) => {
                resource["status"] = json!({"state": "DONE", "errorResult": error.proto(), "errors": [error.proto()]})
            }
        }
        resource
    }

    fn results(&self, service: &Service, request: &RestRequest) -> ApiResult<Json> {
        if service.faults.strikes(&Fault::JobIncomplete) {
            return Ok(json!({"jobReference": self.reference(), "jobComplete": false}));
        }
        let outcome = self.outcome.as_ref().map_err(Clone::clone)?;
        let mut page = request.page(&outcome.fields)?;
        let mut rows = outcome.rows.iter().skip(page.start);
        while rows.next().is_some_and(|row| page.add(row)) {}
        let mut reply = summary(outcome);
        reply["jobReference"] = self.reference();
        reply["jobComplete"] = json!(true);
        reply["schema"] = json!({"fields": outcome.fields});
        Ok(page.finish(reply, outcome.rows.len()))
    }
}

fn summary(outcome: &Outcome) -> Json {
    let mut summary = json!({"statementType": outcome.statement_type});
    if let Some(rows) = outcome.deleted {
        summary["numDmlAffectedRows"] = json!(rows.to_string());
    }
    summary
}
