//! The Helm chart.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_enforces_the_shipped_rules, put, relocated, tool};
use crate::support::{Tollbar, Valkey, http, repo_file, repo_yaml, run, stdout_of};

const CHART: &str = "deploy/helm/tollbar";

/// The least that an install must give.
const REQUIRED: [&str; 4] =
    ["--set", "image=tollbar:test", "--set-file", "rules=deploy/envoy/rules.yaml"];

const EVERY_OPTION: &str = "replicaCount=3,service.headless=true,listenHost=[::],\
    store.url=rediss://valkey:6379,store.user=app,store.passwordSecret=store,store.caSecret=store-ca,\
    tls.secret=grpc,tls.verifyClients=true,admin.tokenSecret=admin,admin.readTokenSecret=read,\
    serviceMonitor.enabled=true,serviceMonitor.labels.release=monitoring,\
    prometheusRule.enabled=true,prometheusRule.labels.release=monitoring,networkPolicy.enabled=true,\
    networkPolicy.from.grpc[0].podSelector.matchLabels.app=envoy,\
    networkPolicy.from.http[0].ipBlock.cidr=192.0.2.0/24,\
    extraVolumes[0].name=state,extraVolumes[0].persistentVolumeClaim.claimName=state,\
    extraVolumeMounts[0].name=state,extraVolumeMounts[0].mountPath=/state,\
    extraArgs[0]=--shadow,extraEnv[0].name=TOLLBAR_LOG_LEVEL,extraEnv[0].value=debug,\
    podLabels.team=edge,podAnnotations.note=text,priorityClassName=high,nodeSelector.pool=edge,\
    tolerations[0].operator=Exists,imagePullSecrets[0].name=pull";

fn template(values: &str) -> Command {
    let mut helm = tool("helm", &["template", "edge", CHART]);
    helm.args(REQUIRED).args(["--set", values]);
    helm
}

struct Release(Vec<Value>);

impl Release {
    #[track_caller]
    fn render(values: &str) -> Self {
        Self::of(&mut template(values))
    }

    #[track_caller]
    fn of(helm: &mut Command) -> Self {
        Self(serde_saphyr::from_multiple(&stdout_of(helm)).unwrap())
    }

    fn find(&self, kind: &str) -> Option<&Value> {
        self.0.iter().find(|object| object["kind"] == kind)
    }

    fn pod(&self) -> &Value {
        &self.find("Deployment").unwrap()["spec"]["template"]
    }

    fn container(&self) -> &Value {
        &self.pod()["spec"]["containers"][0]
    }

    fn args(&self) -> Vec<String> {
        serde_json::from_value(self.container()["args"].clone()).unwrap()
    }

    /// Starts the pod's command, with its volumes under `root`. `secrets` has each one's files.
    fn start(&self, root: &Path, secrets: &Value) -> Tollbar {
        let config_map = self.find("ConfigMap").unwrap();
        let volumes = self.pod()["spec"]["volumes"].as_array().unwrap();
        for mount in self.container()["volumeMounts"].as_array().unwrap() {
            let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            let files = match volume["secret"]["secretName"].as_str() {
                Some(name) => &secrets[name],
                None => {
                    assert_eq!(volume["configMap"]["name"], config_map["metadata"]["name"]);
                    &config_map["data"]
                }
            };
            for (name, text) in files.as_object().unwrap() {
                let path = format!("{}/{name}", mount["mountPath"].as_str().unwrap());
                put(root, &path, text.as_str().unwrap());
            }
        }
        Tollbar::builder().args(self.args().iter().map(|arg| relocated(arg, root))).start()
    }

    fn assert_probes_pass(&self, tollbar: &Tollbar) {
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let get = &self.container()[probe]["httpGet"];
            let address = tollbar.address(get["port"].as_str().unwrap());
            let url = format!("http://{address}{}", get["path"].as_str().unwrap());
            assert_eq!(http::get(&url).status, 200, "{probe}");
        }
    }
}

#[test]
#[ignore = "needs helm and kubernetes-validate"]
fn renders_valid_kubernetes_objects() {
    stdout_of(tool("helm", &["lint", "--strict", CHART]).args(REQUIRED));

    let folder = TempDir::new().unwrap();
    let path = folder.path().join("manifests.yaml");
    for (values, built_in_objects) in [("", 3), (EVERY_OPTION, 5)] {
        fs::write(&path, stdout_of(&mut template(values))).unwrap();
        let report = stdout_of(tool("kubernetes-validate", &["--strict"]).arg(&path));
        assert_eq!(report.matches("passed for resource").count(), built_in_objects, "{report}");
    }
}

#[test]
#[ignore = "needs helm"]
fn refuses_values_that_would_mislead() {
    let cases = [
        ("replicaCount=2", "divideLimits"),
        ("image=", "set image"),
        ("rulesConfigMap=mine", "either rules"),
        ("store.url=redis://app:secret@valkey", "store.passwordSecret"),
        ("store.url=memory", "url"),
        ("tls.verifyClients=true", "tls.secret"),
        ("replicas=2", "replicas"),
        ("networkPolicy.enabled=true", "networkPolicy.from.grpc"),
        (&format!("{EVERY_OPTION},networkPolicy.from.http=null"), "networkPolicy.from.http"),
        ("networkPolicy.from.admin[0].ipBlock.cidr=192.0.2.0/24", "admin.tokenSecret"),
        ("admin.readTokenSecret=read", "admin.tokenSecret"),
    ];
    for (values, advice) in cases {
        let helm = run(&mut template(values));
        assert!(!helm.status.success() && helm.stderr.contains(advice), "{values}: {helm:?}");
    }
}

#[test]
#[ignore = "needs helm"]
fn several_replicas_get_a_disruption_budget_and_without_a_store_their_count() {
    for (sharing, is_told) in [("divideLimits=true", true), ("store.url=redis://valkey", false)] {
        let release = Release::render(&format!("replicaCount=3,{sharing}"));
        assert_eq!(release.args().contains(&"--replicas=3".into()), is_told, "{sharing}");
        assert!(release.find("PodDisruptionBudget").is_some(), "{sharing}");
    }
    assert!(Release::render("").find("PodDisruptionBudget").is_none());
}

#[test]
#[ignore = "needs helm"]
fn selectors_and_port_names_find_their_targets() {
    let release = Release::render(EVERY_OPTION);
    let [service, monitor, budget] = ["Service", "ServiceMonitor", "PodDisruptionBudget"]
        .map(|kind| release.find(kind).unwrap());

    for (selector, target) in [
        (&service["spec"]["selector"], release.pod()),
        (&budget["spec"]["selector"]["matchLabels"], release.pod()),
        (
            &release.find("NetworkPolicy").unwrap()["spec"]["podSelector"]["matchLabels"],
            release.pod(),
        ),
        (&monitor["spec"]["selector"]["matchLabels"], service),
    ] {
        for (label, value) in selector.as_object().unwrap() {
            assert_eq!(&target["metadata"]["labels"][label], value);
        }
    }

    let has_port = |owner: &Value, name: &Value| {
        owner["ports"].as_array().unwrap().iter().any(|port| port["name"] == *name)
    };
    assert!(has_port(&service["spec"], &monitor["spec"]["endpoints"][0]["port"]));
    for port in service["spec"]["ports"].as_array().unwrap() {
        assert!(has_port(release.container(), &port["targetPort"]), "{port}");
    }
}

#[test]
#[ignore = "needs helm"]
fn the_network_policy_opens_only_ports_that_have_peers() {
    assert_eq!(
        Release::render(EVERY_OPTION).find("NetworkPolicy").unwrap()["spec"]["ingress"],
        json!([
            { "ports": [{ "port": "grpc" }], "from": [{ "podSelector": { "matchLabels": { "app": "envoy" } } }] },
            { "ports": [{ "port": "http" }], "from": [{ "ipBlock": { "cidr": "192.0.2.0/24" } }] },
        ])
    );
}

#[test]
#[ignore = "needs helm"]
fn the_packaged_chart_has_its_image_and_the_shipped_alerts() {
    let folder = TempDir::new().unwrap();
    stdout_of(
        tool("sh", &["deploy/helm/package", "1.2.3", "team/tollbar:1.2.3"]).arg(folder.path()),
    );
    let mut helm =
        tool("helm", &["template", "--set=rulesConfigMap=mine,prometheusRule.enabled=true"]);
    let packaged = Release::of(helm.arg(folder.path().join("tollbar-1.2.3.tgz")));

    assert_eq!(packaged.container()["image"], "team/tollbar:1.2.3");
    for release in [packaged, Release::render(EVERY_OPTION)] {
        let alerts = &release.find("PrometheusRule").unwrap()["spec"];
        assert_eq!(*alerts, repo_yaml("deploy/prometheus/alerts.yaml"));
    }
}

#[test]
#[ignore = "needs helm"]
fn an_extra_volume_holds_the_file_of_an_extra_flag() {
    let release = Release::render(
        "extraVolumes[0].name=own,extraVolumes[0].secret.secretName=own,extraVolumeMounts[0].name=own,\
         extraVolumeMounts[0].mountPath=/own,extraArgs[0]=--rules=/own/more.yaml",
    );
    let rules = "{ domain: more, descriptors: [{ key: user, rate_limit: { rate: 1/day } }] }";
    let root = TempDir::new().unwrap();
    let tollbar = release.start(root.path(), &json!({ "own": { "more.yaml": rules } }));
    assert_eq!(tollbar.client().admitted(2, "more", &["user=ann"]), 1);
}

#[test]
#[ignore = "needs helm"]
fn every_flag_that_it_passes_exists() {
    let help = stdout_of(Tollbar::command().args(["serve", "--help"]));
    for arg in Release::render(EVERY_OPTION).args() {
        let flag = arg.split('=').next().unwrap();
        assert!(help.split_whitespace().any(|word| word == flag), "{flag}");
    }
}

#[test]
#[ignore = "needs helm"]
fn the_default_pod_serves() {
    let (release, root) = (Release::render(""), TempDir::new().unwrap());
    let rules = &release.find("ConfigMap").unwrap()["data"]["rules.yaml"];
    assert_eq!(*rules, repo_file("deploy/envoy/rules.yaml"));

    let tollbar = release.start(root.path(), &Value::Null);
    release.assert_probes_pass(&tollbar);
    assert_enforces_the_shipped_rules(&tollbar);
}

#[test]
#[ignore = "needs helm and valkey"]
fn a_pod_reads_its_secrets() {
    let valkey = Valkey::start_with(&["--requirepass", "sesame"]);
    let release = Release::render(&format!(
        "replicaCount=2,store.url={},store.passwordSecret=store,admin.tokenSecret=admin,\
         admin.readTokenSecret=read",
        valkey.url()
    ));
    let secrets = json!({ "store": { "password": "sesame" }, "admin": { "token": "operator" }, "read": { "token": "dashboard" } });
    let root = TempDir::new().unwrap();

    let tollbar = release.start(root.path(), &secrets);
    release.assert_probes_pass(&tollbar);
    assert_enforces_the_shipped_rules(&tollbar);
    assert_ne!(valkey.cli(&["-a", "sesame", "dbsize"]), "0");
    let status = |path| {
        let headers = [("authorization", "Bearer dashboard")];
        crate::support::http::send("GET", &tollbar.admin_url(path), &headers, "").status
    };
    assert_eq!(["/api/status", "/api/refused"].map(status), [200, 403]);
}
