//! What one step has to do.

use crate::{Result, action::Action, host::Root, steps::restart::Debt};

/// The actions that take a node from what a step observed to what the manifest asks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    /// What the step is about, in the user's terms. Empty if the manifest does not use the step.
    pub summary: String,
    /// What to do, in order.
    pub actions: Vec<Action>,
    /// Whether the step found some of its work done already.
    pub(crate) in_place: bool,
    /// Whether the step can see the rest of its work only after these actions.
    pub(crate) partial: bool,
}

impl Plan {
    pub(crate) fn about(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    /// Whether the step has nothing to do and nothing to say.
    pub fn is_blank(&self) -> bool {
        self.summary.is_empty() && self.shown().next().is_none()
    }

    /// The actions that a person is shown.
    pub fn shown(&self) -> impl Iterator<Item = &Action> {
        self.actions.iter().filter(|action| !action.is_bookkeeping())
    }

    pub(crate) fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub(crate) fn push_once(&mut self, action: Action) {
        if !self.actions.contains(&action) {
            self.push(action);
        }
    }

    /// Plans a file of ours that only root may read, or its removal.
    pub(crate) fn private_file(&mut self, root: &Root, path: &str, content: Option<Vec<u8>>) -> Result<()> {
        let action = match content {
            Some(content) => self.need_file(root, path, content, 0o600)?,
            None => self.need_own_file(root, path, None)?,
        };
        self.actions.extend(action);
        Ok(())
    }

    /// The write that makes `path` hold `content`, unless it does already.
    pub(crate) fn need_file(
        &mut self,
        root: &Root,
        path: &str,
        content: impl AsRef<[u8]>,
        mode: u32,
    ) -> Result<Option<Action>> {
        let content = content.as_ref();
        if root.mode(path) == Some(mode) && root.read(path)?.as_deref() == Some(content) {
            self.in_place = true;
            return Ok(None);
        }
        Ok(Some(Action::Write { path: path.into(), content: content.to_vec(), mode }))
    }

    /// The action that makes a file of ours hold `content`, or be gone if that is `None`.
    pub(crate) fn need_own_file(&mut self, root: &Root, path: &str, content: Option<String>) -> Result<Option<Action>> {
        match content {
            Some(content) => self.need_file(root, path, content, 0o644),
            None => Ok(root.exists(path).then(|| Action::Remove(path.into()))),
        }
    }

    /// Plans [`Self::need_own_file`].
    pub(crate) fn own_file(&mut self, root: &Root, path: &str, content: Option<String>) -> Result<()> {
        let action = self.need_own_file(root, path, content)?;
        self.actions.extend(action);
        Ok(())
    }

    /// The same for a unit or drop-in, which systemd has to read again.
    pub(crate) fn unit_file(&mut self, root: &Root, path: &str, content: Option<String>) -> Result<()> {
        if let Some(action) = self.need_own_file(root, path, content)? {
            self.push_once(Action::Later(Debt::Reload));
            self.push(action);
        }
        Ok(())
    }
}
