//! What trimtab's other crates need of the core beyond its public API.
//!
//! It is hidden because it changes without notice: those crates pin this one's exact version.

/// Prepares the body of an apply, and explains the server's response.
pub mod applying {
    pub use crate::{
        desired::{
            drops_immutable, is_pinned, may_yield, narrow, needs_second_apply, rebase, source_of,
            yield_to,
        },
        fields::{foreign_field_hints, owned_status},
        order::rank,
        roll::fingerprint,
        successor::{addresses, beside, fits_quota},
    };
}

/// Updates a [`Change`](crate::Change) as it is planned and carried out.
pub mod changes {
    pub use crate::{
        change::{
            add_note, adopt, cancel_delete, defer, deferred_until, drop_live_tree, external,
            held_because, note_restored_fields, partly_done, record_stored, replan,
            require_replacement, to_json,
        },
        classify::{add_to, classification_for},
    };
}

/// Objects whose trees exist only while they are needed.
pub mod objects {
    pub use crate::tree::{Source, on_demand, unread};
}

/// Says what a change disturbs, and why it is made.
pub mod impact {
    pub use crate::{
        impact::{declare_evictions, declare_impact, parse_impact},
        intent::{applied_part, intent, is_repair, reads_config},
    };
}

/// Decides whether an object may be deleted, how, and in which order.
pub mod deletion {
    pub use crate::{
        change::deletion_of,
        hazard::{plan_hazards, replacement_obstacle},
        keep::{cancel_unsafe_deletes, controlled_by, foreign_controller, protection},
        loss::Deletion,
        object::{contains, is_container},
        order::{by_deletion_turn, deletion_turn, is_aggregated},
    };
}

/// Moves entries of `managedFields` from one API version to another.
pub mod entry_versions {
    pub use crate::entry_versions::{move_entries, other_versions};
}

/// Takes fields over from other field managers.
pub mod handover {
    pub use crate::{
        handover::hand_over,
        managers::{MANIFEST_MANAGERS, has_manager, restorers},
        merge::merged,
    };
}

/// Reads the marks that tie an object to its parent or its set.
pub mod ownership {
    pub use crate::{
        inventory::{Inventory, SET_MANAGER},
        owner::{
            can_reference, former_reference, has_applied_unmarked, index_key, index_keys, is_kept,
            is_orphaned, is_restored, named_parent, owner_label, with_former_reference,
        },
    };
}

/// Reads StatefulSets, and finds their Pods and claims.
pub mod workloads {
    pub use crate::{
        loss::claim_ordinal,
        object::{items, replicas},
        quantity::is_at_most,
        selector::selects,
    };
}

/// Checks names, and helps to word messages.
pub mod text {
    pub use crate::{
        change::styled,
        text::{counted, escape_in_json, is_label_value, is_qualified_name, printable, some_of},
        yaml::document::item_lines,
    };
}
