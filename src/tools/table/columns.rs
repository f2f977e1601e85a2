//! Finds the columns that a reader needs.

#[derive(Clone)]
pub(crate) struct Column {
    /// For messages: what was looked for, and the option that changes it. `None` if the input
    /// may lack it.
    wanted: Option<String>,
    /// Best first.
    names: Vec<Vec<u8>>,
}

/// Letter case and punctuation do not tell columns apart: `X-Api-Key` is `x_api_key`.
fn significant(name: &[u8]) -> Vec<u8> {
    let counts = |byte: &&u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    name.iter().filter(counts).map(u8::to_ascii_lowercase).collect()
}

impl Column {
    pub(crate) fn required(names: &[&str], option: &str) -> Self {
        let others = if names.len() > 1 { " or the like" } else { "" };
        let wanted = format!("`{}`{others} (name another with {option})", names[0]);
        Self { wanted: Some(wanted), ..Self::optional(names) }
    }

    /// A required column that has only one name.
    pub(crate) fn named(name: &str) -> Self {
        Self { wanted: Some(format!("`{name}`")), ..Self::optional(&[name]) }
    }

    pub(crate) fn optional(names: &[&str]) -> Self {
        Self { wanted: None, names: names.iter().map(|it| significant(it.as_bytes())).collect() }
    }

    pub(crate) fn is_required(&self) -> bool {
        self.wanted.is_some()
    }

    pub(crate) fn wanted(&self) -> &str {
        self.wanted.as_deref().unwrap_or_default()
    }

    /// Lower is a better match.
    pub(crate) fn rank(&self, name: &[u8]) -> Option<usize> {
        let name = significant(name);
        self.names.iter().position(|own| *own == name)
    }

    /// Whether one of its names goes on from `path`, as `httpRequest.remoteIp` from `httpRequest`.
    pub(crate) fn may_be_inside(&self, path: &[u8]) -> bool {
        let path = significant(path);
        self.names.iter().any(|own| own.len() > path.len() && own.starts_with(&path))
    }
}

/// For each column, the position of its best match among `names`.
pub(crate) fn locate<'a>(
    columns: &[Column],
    names: impl Iterator<Item = &'a [u8]>,
) -> Vec<Option<usize>> {
    let names: Vec<_> = names.collect();
    let best = |column: &Column| {
        let ranks = names.iter().map(|name| column.rank(name)).zip(0..);
        ranks.filter_map(|(rank, at)| Some((rank?, at))).min().map(|(_, at)| at)
    };
    columns.iter().map(best).collect()
}

/// Names the required columns that have no position, if there are any.
pub(crate) fn missing(columns: &[Column], positions: &[Option<usize>]) -> Option<String> {
    let absent = columns.iter().zip(positions).filter(|(_, at)| at.is_none());
    let wanted: Vec<_> = absent.filter_map(|(column, _)| column.wanted.as_deref()).collect();
    (!wanted.is_empty()).then(|| format!("no column {}", wanted.join(", and no column ")))
}
