//! One message at a time: modes, sizes, datatypes and wrong arguments.

use outrigger::comm::{Attachment, SendBuffer};
use outrigger::{
    ANY_TAG, Blocking, Class, Data, Datatype, MAX_TAG, Peer, Plain, Room, SendMode, Status, scope,
};

use crate::job::ranks;
use crate::support::{LARGE, await_cue, failure, give_cue, noise, receive};

const LONGEST: usize = (2 << 20) + 1;

/// Every limit of a ring, a record, a bulk slot or credit is a power of two, less some headers.
fn sizes() -> impl Iterator<Item = usize> {
    let records = (12..=16).flat_map(|power| (1 << power) - 49..=(1 << power) + 1);
    let streams = (17..=21).flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
    (0..=130).chain(records).chain(streams)
}

/// Sends each size once to a receive that is waiting, and once ahead of its receive.
fn every_size_arrives_whole(mode: SendMode) {
    ranks(2).run(|world| {
        SendBuffer::of_process().attach(Attachment { address: 0, bytes: None })?;
        let (bytes, mut room) = (noise(0, LONGEST + 1000), vec![0; LONGEST + 1]);
        for (turn, (size, is_expected)) in sizes().flat_map(|size| [(size, true), (size, false)]).enumerate()
        {
            let message = &bytes[turn % 1000..][..size];
            if world.rank() == 0 {
                if is_expected {
                    receive(world, 1, 0)?;
                }
                world.isend_in(Blocking, mode, message, 1, 7)?;
                continue;
            }
            room[size] = 0xAB;
            let status = scope(|scope| {
                if !is_expected {
                    assert_eq!(world.probe(0, 7)?.bytes, size);
                }
                let request = world.irecv(scope, &mut room, 0, 7)?;
                if is_expected {
                    world.send(&size, 0, 0)?;
                }
                request.wait()
            })?;
            assert_eq!(status, Status { source: Peer::Rank(0), tag: Some(7), bytes: size, cancelled: false });
            assert!(room[..size] == *message && room[size] == 0xAB, "a message of {size} bytes");
        }
        Ok(())
    });
}

#[test]
fn standard_sends_of_every_size_arrive_whole() {
    every_size_arrives_whole(SendMode::Standard);
}

#[test]
fn synchronous_sends_of_every_size_arrive_whole() {
    every_size_arrives_whole(SendMode::Synchronous);
}

#[test]
fn buffered_sends_of_every_size_arrive_whole() {
    every_size_arrives_whole(SendMode::Buffered);
}

#[test]
fn a_rank_sends_every_size_to_itself() {
    ranks(1).run(|world| {
        let (bytes, mut room) = (noise(0, LONGEST + 1000), vec![0; LONGEST]);
        for (turn, size) in sizes().enumerate() {
            let (message, comm) = (&bytes[turn..][..size], [world.comm(), world.self_comm()][turn % 2]);
            assert_eq!(comm.sendrecv(message, (0, 1), &mut room, (0, 1))?.bytes, size);
            assert!(room[..size] == *message, "a message of {size} bytes");
        }
        Ok(())
    });
}

#[test]
fn a_synchronous_send_ends_only_once_it_is_matched() {
    ranks(2).run(|world| {
        if world.rank() == 1 {
            world.probe(0, 1)?;
            world.send(&0usize, 0, 2)?;
            receive(world, 0, 3)?;
            assert_eq!(receive(world, 0, 1)?, 5);
            return Ok(());
        }
        scope(|scope| {
            let mut send = world.isend_in(scope, SendMode::Synchronous, &5usize, 1, 1)?;
            receive(world, 1, 2)?;
            assert!(send.test().is_none());
            world.send(&0usize, 1, 3)?;
            Ok(send.wait().map(drop)?)
        })
    });
}

#[test]
fn a_buffered_send_needs_no_receiver_but_needs_room() {
    ranks(2).run(|world| {
        let mut message = noise(1, LARGE);
        if world.rank() == 1 {
            await_cue("sent");
            let mut room = vec![0; LARGE];
            world.recv(&mut room, 0, 0)?;
            assert!(room == message);
            return Ok(());
        }
        let send = |message: &[u8]| failure(world.isend_in(Blocking, SendMode::Buffered, message, 1, 0));
        assert_eq!(send(&message), Some(Class::Buffer));
        let attachment = Attachment { address: 8, bytes: Some(LARGE) };
        world.send_buffer().attach(attachment)?;
        assert_eq!([send(&message), send(&message)], [None, Some(Class::Buffer)]);
        message.fill(0);
        give_cue("sent");
        assert_eq!(world.send_buffer().detach(), Some(attachment));
        Ok(())
    });
}

#[test]
fn a_message_that_is_too_long_fills_its_buffer_and_spares_the_next() {
    ranks(2).run(|world| {
        for (size, space) in [(8, 0), (8, 7), (LARGE, 0), (LARGE, 5), (LARGE, LARGE - 1)] {
            let message = noise(space, size);
            if world.rank() == 0 {
                world.send(&message, 1, 3)?;
                world.send(&size, 1, 3)?;
                continue;
            }
            let mut room = vec![0xAB; space + 1];
            let error = world.recv(&mut room[..space], 0, ANY_TAG).unwrap_err();
            assert_eq!((error.class(), error.status().tag), (Class::Truncate, Some(3)));
            assert!(room[..space] == message[..space] && room[space] == 0xAB);
            assert_eq!(receive(world, 0, 3)?, size);
        }
        Ok(())
    });
}

#[test]
fn strided_data_lands_in_another_layout() {
    ranks(2).run(|world| {
        for blocks in [1, 100, 20_000] {
            let stride = 4 + world.rank();
            let layout = Datatype::vector(blocks, 3, stride as isize, u32::datatype())?;
            layout.commit();
            let mut values: Vec<_> = (0..(blocks * stride) as u32).collect();
            if world.rank() == 0 {
                world.send(Data::typed(&values, 1, &layout)?, 1, 0)?;
                continue;
            }
            assert_eq!(world.recv(Room::typed(&mut values, 1, &layout)?, 0, 0)?.count::<u32>(), 3 * blocks);
            let expected = |at: u32| if at % 5 < 3 { at / 5 * 4 + at % 5 } else { at };
            assert!(values.iter().zip(0..).all(|(&value, at)| value == expected(at)));
        }
        Ok(())
    });
}

#[test]
fn a_ring_of_ranks_shifts_large_messages_without_deadlock() {
    ranks(4).run(|world| {
        let [next, previous, opposite] = [1, 3, 2].map(|step| (world.rank() + step) % 4);
        let mut room = vec![0; LARGE];
        world.sendrecv(&noise(world.rank(), LARGE), (next, 0), &mut room, (previous, 0))?;
        assert!(room == noise(previous, LARGE));
        world.isendrecv_replace(Blocking, &mut room, (next, 0), (Peer::Any, ANY_TAG))?;
        assert!(room == noise(opposite, LARGE));
        Ok(())
    });
}

#[test]
fn the_null_peer_moves_nothing() {
    ranks(1).run(|world| {
        let mut value = 3;
        world.send(&value, Peer::Null, 0)?;
        assert_eq!(world.recv(&mut value, Peer::Null, 0)?, Status::NULL);
        assert_eq!(world.probe(Peer::Null, 0)?, Status::NULL);
        assert_eq!(world.claim(Peer::Null, 0)?.0.recv(&mut value)?, Status::NULL);
        assert_eq!(value, 3);
        Ok(())
    });
}

#[test]
fn wrong_ranks_and_tags_are_refused() {
    ranks(1).run(|world| {
        assert_eq!(failure(world.send(&0, 1, 0)), Some(Class::Rank));
        assert_eq!(failure(world.send(&0, Peer::Any, 0)), Some(Class::Rank));
        assert_eq!(failure(world.send(&0, 0, -1)), Some(Class::Tag));
        assert_eq!(failure(receive(world, 1, 0)), Some(Class::Rank));
        assert_eq!(failure(receive(world, 0, -5)), Some(Class::Tag));
        world.send(&4usize, 0, MAX_TAG)?;
        assert_eq!(receive(world, 0, MAX_TAG)?, 4);
        Ok(())
    });
}

#[test]
fn a_length_has_a_count_only_if_it_is_whole_items() {
    let count = |size| Datatype::contiguous(size, Datatype::byte()).unwrap().items_in(12);
    assert_eq!([4, 8, 0].map(count), [Some(3), None, Some(0)]);
}
