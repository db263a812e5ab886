//! The Kubernetes calls that nodeprep makes, in plain types.
