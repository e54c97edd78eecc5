create table lamps (id integer primary key, lit integer not null);
insert into lamps values (1, 0), (2, 0), (3, 0), (4, 0);
