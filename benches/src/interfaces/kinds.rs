//! The kinds of send, and the interfaces that have each.

#[derive(Clone, Copy)]
pub enum Kind {
    Awaited,
    Waited,
    Notice,
    Event,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Awaited => "Ask, awaited",
            Self::Waited => "Ask with .wait()",
            Self::Notice => "Notice",
            Self::Event => "Event",
        }
    }

    pub fn count(self) -> u64 {
        match self {
            Self::Awaited | Self::Waited => 30_000,
            Self::Notice | Self::Event => 150_000,
        }
    }

    /// The typed interface that the others are compared with.
    pub fn baseline(self) -> Via {
        match self {
            Self::Event => Via::Publish,
            _ => Via::Stub,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Via {
    Stub,
    Name,
    Publish,
    Topic,
    Pool,
    Batch,
    Service,
}

impl Via {
    pub const ALL: [Self; 7] = [
        Self::Stub,
        Self::Name,
        Self::Publish,
        Self::Topic,
        Self::Pool,
        Self::Batch,
        Self::Service,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stub => "stub",
            Self::Name => "by name",
            Self::Publish => "typed publish",
            Self::Topic => "put on a topic",
            Self::Pool => "keyed pool",
            Self::Batch => "batch handler",
            Self::Service => "service stub",
        }
    }

    pub fn kinds(self) -> &'static [Kind] {
        match self {
            Self::Stub | Self::Name | Self::Service => &[Kind::Awaited, Kind::Waited, Kind::Notice],
            Self::Publish | Self::Topic => &[Kind::Event],
            Self::Pool => &[Kind::Awaited, Kind::Waited, Kind::Notice, Kind::Event],
            Self::Batch => &[Kind::Notice, Kind::Event],
        }
    }
}
