//! Partitioned sends and receives that own their values. The C cases cover the rest.

use std::thread;

use outrigger::Class;
use outrigger::comm::{PartitionedReceive, PartitionedSend};

use crate::job::ranks;

#[test]
fn threads_fill_partitions_and_the_receiver_reads_one_before_the_others_are_sent() {
    ranks(2).run(|world| {
        if world.rank() == 0 {
            let mut send = PartitionedSend::new(world, vec![0; 4000], 4, 1, 5)?;
            for round in [10, 20] {
                let mut partitions = send.start()?;
                partitions.drain(2..).for_each(|mut partition| partition.fill(round));
                world.barrier()?;
                thread::scope(|threads| {
                    for mut partition in partitions {
                        let value = partition.index();
                        threads.spawn(move || partition.fill(value));
                    }
                });
                send.wait()?;
            }
            return Ok(());
        }
        let mut receive = PartitionedReceive::new(world, vec![0usize; 4000], 2, 0, 5)?;
        for round in [10, 20] {
            receive.start()?;
            while receive.arrived(1)?.is_none() {}
            assert_eq!((receive.arrived(0)?, receive.arrived(1)?), (None, Some(&[round; 2000][..])));
            world.barrier()?;
            assert_eq!(receive.wait()?.0, [0, 1, round, round].map(|value| [value; 1000]).concat());
        }
        Ok(())
    });
}

#[test]
fn a_leaked_partition_fails_the_wait_and_unequal_partitions_are_refused() {
    ranks(1).run(|world| {
        let refusal = PartitionedSend::new(world, [0u8; 5], 2, 0, 0).err();
        assert_eq!(refusal.map(|error| error.class()), Some(Class::Count));
        let mut send = PartitionedSend::new(world, [0u8; 4], 2, 0, 0)?;
        std::mem::forget(send.start()?.pop());
        assert_eq!(send.wait().map_err(|error| error.class()), Err(Class::Request));
        Ok(())
    });
}
