//! One look at the clusters and the state folders, which all targets of a run share.

use std::cell::RefCell;
use std::rc::Rc;

use super::rest::Clusters;
use super::state::StateFolders;
use crate::config::flink::RestEndpoint;
use crate::flink::snapshots::{Index, IndexBuilder};
use crate::run::Control;
use crate::storage::Address;

/// What a run has learnt about Flink's jobs.
pub(crate) struct ClustersAndStateFolders {
    pub clusters: Clusters,
    pub states: StateFolders,
}

/// Lets the first target that needs the state read it for the later ones too.
#[derive(Default)]
pub(crate) struct SharedState<'a> {
    state: RefCell<Vec<&'a Address>>,
    rest: RefCell<Vec<&'a RestEndpoint>>,
    observed: RefCell<Option<Rc<ClustersAndStateFolders>>>,
}

impl<'a> SharedState<'a> {
    /// Adds to what will be read.
    pub fn include(&self, state: impl IntoIterator<Item = &'a Address>, rest: &'a [RestEndpoint]) {
        self.state.borrow_mut().extend(state);
        self.rest.borrow_mut().extend(rest);
    }

    /// Reads all that is included, looking for the uuids of `index`. The clusters are asked first,
    /// so the state is no older than what they said.
    pub fn read(&self, index: &Index, control: Control<'_>) -> Rc<ClustersAndStateFolders> {
        let clusters = Clusters::ask(self.rest.borrow().iter().copied());
        let stop = control.counting_stop("reading blocks of state");
        let states = StateFolders::read(self.state.borrow().iter().copied(), index, &stop);
        Rc::clone(
            self.observed
                .borrow_mut()
                .insert(Rc::new(ClustersAndStateFolders { clusters, states })),
        )
    }

    /// What an earlier target has read or, if none has, what is read now.
    pub fn observed(&self, control: Control<'_>) -> Rc<ClustersAndStateFolders> {
        let earlier = self.observed.borrow().clone();
        earlier.unwrap_or_else(|| self.read(&IndexBuilder::default().build(), control))
    }
}
