//! `per`: which entries identify a limit's bucket.

use tollbar::descriptor::{BucketId, DescriptorId};
use tollbar::rules::RuleSet;

use super::{entries, errors, find, identity, lines, load};

const PLANS: &str = "
- key: plan
  value: free
  descriptors:
    - key: org
      descriptors:
        - key: user
          rate_limit:
            - {name: monthly, rate: 10/day, per: [org]}
            - {name: seat, rate: 1/day, per: [user, org]}
            - {rate: 2/day, per: org}
            - {name: all, rate: 3/day, per: []}
            - {name: spike, rate: 4/day}
- key: user
  descriptors:
    - key: org
      rate_limit:
        - {name: monthly, rate: 99/day, per: [org]}
        - {name: seat, rate: 1/day, per: [org, user]}
        - {rate: 2/day, per: org}
        - {name: all, rate: 3/day, per: []}
        - {name: spike, rate: 4/day}";

fn clients(rules: &RuleSet, descriptor: &str) -> Vec<Option<DescriptorId>> {
    let rule = find(rules, descriptor).unwrap();
    rule.limits().iter().map(|limit| rules.client_of(rule, limit, &entries(descriptor))).collect()
}

fn buckets(rules: &RuleSet, descriptor: &str) -> Vec<BucketId> {
    let limits = find(rules, descriptor).unwrap().limits().iter().zip(clients(rules, descriptor));
    limits.map(|(limit, id)| limit.bucket(id.unwrap_or(identity(rules, descriptor)))).collect()
}

/// The counts of the limits that are counted per these entries.
fn counts_per(rules: &RuleSet, client: &str) -> Vec<u64> {
    rules.limits_per(b"d", &entries(client)).iter().map(|(.., limit)| limit.limit.count).collect()
}

#[test]
fn a_bucket_is_shared_where_the_name_and_the_chosen_entries_agree() {
    let rules = load(PLANS);
    assert!(rules.warnings().is_empty(), "{}", rules.warnings());
    let own = buckets(&rules, "plan=free,org=a,user=u");
    for (other, expected) in [
        ("plan=free,org=a,user=v", [true, false, true, true, false]),
        ("plan=free,org=b,user=u", [false, false, false, true, false]),
        ("user=u,org=a", [true, true, false, false, false]),
    ] {
        let shared: Vec<_> = buckets(&rules, other).iter().map(|it| own.contains(it)).collect();
        assert_eq!(shared, expected, "{other}");
    }
    let mut keys: Vec<_> = own
        .iter()
        .flat_map(|it| [*it, it.key_of(tollbar::algorithm::Kind::OpenReports, Default::default())])
        .collect();
    keys.sort_unstable();
    keys.dedup();
    assert_eq!(keys.len(), 10);
}

#[test]
fn stored_keys_follow_from_the_entries_and_the_name_alone() {
    let (rules, descriptor) = (load(PLANS), "user=u,org=a");
    let (org, limits) =
        (DescriptorId::of(b"d", &entries("org=a")), find(&rules, descriptor).unwrap().limits());
    let (clients, buckets) = (clients(&rules, descriptor), buckets(&rules, descriptor));
    assert_eq!((clients[0], clients[4]), (Some(org), None));
    assert_eq!(clients[1], Some(DescriptorId::of(b"d", &entries("org=a,user=u"))));
    assert_eq!(buckets[4], identity(&rules, descriptor).bucket(&limits[4].limit));
    let BucketId([first, second]) = org.bucket(&limits[0].limit);
    let name = u64::from_le_bytes(blake3::hash(b"monthly").as_bytes()[..8].try_into().unwrap());
    assert_eq!(buckets[0], BucketId([first, second ^ name >> 8]));

    let moved = load(&format!("- key: first{PLANS}"));
    assert_eq!(self::buckets(&moved, descriptor), buckets);
    assert!(limits[1].description().ends_with("(token bucket), counted per org and user"));
    assert!(limits[3].description().ends_with("counted for the whole rule"));
}

#[test]
fn entries_are_grouped_as_their_levels_group_them() {
    for (level, key, [own, same, other]) in [
        ("", "remote_address", ["2001:db8::1", "[2001:db8::2]:80", "2001:db9::1"]),
        (", ip_prefix: {v4: 24}", "ip", ["10.0.0.1", "10.0.0.2", "10.0.1.1"]),
        (", value: 'trial-*', share_threshold: true", "org", ["trial-1", "trial-2", "paid"]),
    ] {
        let rules = load(&format!(
            "- {{key: {key}{level}, descriptors: [{{key: k, rate_limit: {{rate: 1/s, per: {key}}}}}]}}"
        ));
        let client = clients(&rules, &format!("{key}={own},k=1"))[0];
        let named = |value| rules.limits_per(b"d", &entries(&format!("{key}={value}"))).pop();
        assert_eq!(clients(&rules, &format!("{key}={same},k=2"))[0], client);
        assert_eq!(named(same).map(|(id, ..)| id), client);
        assert_ne!(named(other).map(|(id, ..)| id), client);
    }
}

#[test]
fn a_key_that_several_levels_have_stands_for_all_of_them() {
    let rules = load("- {key: k, descriptors: [{key: k, rate_limit: {rate: 7/s, per: k}}]}");
    assert_ne!(clients(&rules, "k=1,k=2"), clients(&rules, "k=2,k=1"));
    assert_eq!([counts_per(&rules, "k=1,k=2"), counts_per(&rules, "k=1")], [vec![7], vec![]]);
}

#[test]
fn a_client_finds_each_distinct_limit_that_counts_it() {
    let rules = load(PLANS);
    assert_eq!(counts_per(&rules, "org=a"), [10, 2, 99, 2]);
    for seat in ["org=a,user=u", "user=u,org=a"] {
        let [(client, ..)] = rules.limits_per(b"d", &entries(seat))[..] else { panic!("{seat}") };
        assert_eq!(Some(client), clients(&rules, "plan=free,org=a,user=u")[1]);
    }
    assert!(counts_per(&rules, "user=u").is_empty());
    assert!(rules.limits_per(b"other", &entries("org=a")).is_empty());
    assert_eq!(rules.limits_per(b"d", &[]).len(), 2);
}

#[test]
fn a_client_finds_only_the_rules_that_its_values_reach() {
    let limit = |count| format!("rate_limit: {{name: n, rate: {count}/s, per: org}}");
    let own_rules = lines(300, |n| format!("- {{key: org, value: o{n}, {}}}", limit(1_000 + n)));
    let plans = lines(300, |n| {
        let trial = format!("{{key: org, value: 'trial-*', {}}}", limit(2));
        format!("- {{key: plan, value: p{n}, descriptors: [{trial}]}}")
    });
    let rules = load(&format!(
        "{own_rules}{plans}- {{key: org, {}}}\n- {{key: org, regex: ^staff}}",
        limit(1)
    ));
    for (org, counts) in
        [("o7", &[1_007][..]), ("new", &[1]), ("trial-1", &[2, 1]), ("staff-1", &[])]
    {
        assert_eq!(counts_per(&rules, &format!("org={org}")), counts, "{org}");
    }
}

#[test]
fn each_fault_gets_one_error_that_names_its_cause() {
    for (limits, cause) in [
        ("{rate: 1/s, per: [orgs]}", "did you mean `org`?"),
        ("{rate: 1/s, per: [region]}", "expected one of org, user"),
        ("{rate: 1/s, per: [org, org]}", "names this key twice"),
        ("{rate: 1/s, per: }", "must be a list of keys"),
        ("{rate: 1/s, per: [{key: org}]}", "must be a list of keys"),
        ("{unlimited: true, per: []}", "cannot be used with `unlimited`"),
        ("[{rate: 1/s, per: org}, {rate: 2/s, per: [org]}]", "give each a `name` of its own"),
    ] {
        let found =
            errors(&format!("- {{key: org, descriptors: [{{key: user, rate_limit: {limits}}}]}}"));
        assert!(found.errors == 1 && found.shown[0].message.contains(cause), "{found}");
    }
}

#[test]
fn a_name_that_cannot_share_its_usage_gets_a_warning() {
    for (other, warnings) in [
        ("name: n, rate: 9/week, per: org", 1),
        ("name: n, rate: 9/day, algorithm: fixed_window, per: org", 1),
        ("name: n, rate: 9/day, per: org", 0),
        ("name: n, rate: 9/hour, per: org", 0),
        ("name: m, rate: 9/week, per: org", 0),
        ("name: n, rate: 9/week", 0),
    ] {
        let rules = load(&format!(
            "- {{key: org, rate_limit: [{{name: n, rate: 5/day, per: org}}, {{name: n, rate: 1/h, per: org}}]}}
- {{key: org, value: big, rate_limit: {{{other}}}}}"
        ));
        let found = &rules.warnings().shown;
        assert_eq!(found.len(), warnings, "{other}");
        assert!(found.iter().all(|it| it.message.contains("token_bucket per day at 1.yaml:3")));
    }
}
