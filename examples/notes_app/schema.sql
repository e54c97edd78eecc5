create table notes (id integer primary key, text text not null);
insert into notes (text) values ('The code is 4821');
