//! The steps of a barrier by dissemination. In each, a member doubles the run of those before it that it knows to have come.

/// For the member `own` among so many: whom to send to and to receive from, step by step.
#[inline(always)]
pub fn steps(own: usize, members: usize) -> impl Iterator<Item = (usize, usize)> {
    let wrap = move |member| if member >= members { member - members } else { member };
    std::iter::successors(Some(1), |distance| Some(2 * distance))
        .take_while(move |&distance| distance < members)
        .map(move |distance| (wrap(own + distance), wrap(own + members - distance)))
}
