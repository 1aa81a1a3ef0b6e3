//! The manual. Begin with the [`tutorial`], the [`concepts`] and the [`recipes`]. The other pages are for looking things up.

macro_rules! pages {
    ($($page:ident),*) => {
        $(
            #[doc = ek_core_macros::manual_page!($page)]
            pub mod $page {}
        )*
    };
}

pages!(
    attributes,
    by_hand,
    changing,
    closing,
    concepts,
    configuration,
    console,
    ek_event,
    engine,
    event_loop,
    from_other_actors,
    keyed,
    mail,
    nats,
    nats_wire,
    observability,
    performance,
    persistence,
    placement,
    pools,
    process_protocol,
    processes,
    promises,
    recipes,
    recording,
    services,
    simulation,
    tasks,
    tcp,
    testing,
    tutorial,
    wiring
);
