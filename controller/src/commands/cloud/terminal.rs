//! What a person at the terminal can say: yes, or Ctrl-C.

use std::io::{
    IsTerminal, {self},
};

use futures_util::future::select_all;
use nodeprep_core::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::output;

/// Ends on Ctrl-C, when a pipeline is cancelled, or when the terminal goes away.
pub async fn interrupted() {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    match kinds.map(signal).into_iter().collect::<io::Result<Vec<_>>>() {
        Ok(mut signals) => drop(select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await),
        Err(_) => std::future::pending().await,
    }
}

/// Passes if `flag` was given, or a person types `word`. Nothing prompts without a terminal.
pub async fn confirm(is_given: bool, flag: &str, question: &str, word: &str) -> Result<()> {
    if is_given {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Error::invalid(
            format!("there is no terminal to ask: {question}"),
            format!("give `{flag}` to agree"),
        ));
    }
    output::say(format_args!("{question} Type `{word}`: "));
    // A thread of its own, which Ctrl-C does not have to wait for.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(io::stdin().lines().next().and_then(Result::ok)));
    match answer.await {
        Ok(Some(line)) if line.trim() == word => Ok(()),
        _ => Err(Error::failed("not confirmed, so nothing was changed", format!("type `{word}` to agree"))),
    }
}
